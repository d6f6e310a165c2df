"""Images to detections. Prediction, scoring and export all go through `Pipeline`."""
