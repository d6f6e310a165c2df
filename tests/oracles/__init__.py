"""Slow, obvious NumPy in float64. Nothing here imports `detect` or sees any padding."""
