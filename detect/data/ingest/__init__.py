"""Finds annotation files, pairs them with images, and checks and repairs their boxes."""
