"""Utilities with no detection logic."""
