"""Pictures for people: detections drawn on photographs, and plots."""
