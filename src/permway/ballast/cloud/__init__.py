"""Measures ballast in a point cloud: finds the rails, and resamples the points beside them as a strip."""
