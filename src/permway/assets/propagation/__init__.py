"""From an object's box in one photo to its box in every photo that shows it.

`propagator` fits the register's cylinder to the drawn boxes and projects it. Where they leave its depth open,
`matching` compares the photos along the ray. `labels` does this for every box of a data set.
"""

from permway.assets.propagation.propagator import BoxPropagator

__all__ = ["BoxPropagator"]
