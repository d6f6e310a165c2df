"""Imports weights from other frameworks, and exports models to other runtimes."""
