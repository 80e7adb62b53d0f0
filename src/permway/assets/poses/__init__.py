"""Reads each photo's pose and intrinsics from its tags and from coordinates files."""
