"""Cameras, coordinate systems and chainage."""
