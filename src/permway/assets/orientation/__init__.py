"""Camera poses and the ground from tie points, with tags and tables as priors.

`features` and `matching` tie pairs of photos. For each `section`, `view_graph` averages their rotations and builds
tracks, and `adjustment` fits a `block` to those and to the `priors`. `flight` runs the stages and blends the sections.
"""
