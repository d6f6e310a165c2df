"""Images and pages for people: drawn detections, plots and HTML reports."""
