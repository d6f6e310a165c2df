"""Trains any `Task` on any number of devices. It knows nothing of boxes, networks or data files."""

from detect.engine.optimizers import adamw, sgd
from detect.engine.schedules import cosine, piecewise, polynomial

__all__ = ["adamw", "cosine", "piecewise", "polynomial", "sgd"]
