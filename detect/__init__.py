"""SSD, YOLOv1, YOLOv2 and YOLO9000 in JAX."""

__version__ = "0.1.0"
