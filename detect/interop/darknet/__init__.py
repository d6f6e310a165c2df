"""Imports and exports darknet's .cfg and .weights files."""

from detect.interop.darknet.exporting import export_darknet
from detect.interop.darknet.importing import import_darknet

__all__ = ["export_darknet", "import_darknet"]
