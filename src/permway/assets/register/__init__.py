"""From boxes in posed photos to a register: each object once, at its position.

`build` splits the flight into sections and joins their `candidates`. In each, `triangulation` has `grouping` associate
the `detections` over the `terrain`; then `nesting` finds second boxes and parts, and `visibility` what is doubtful.
`derivation` then attaches the parts, and adds gaps and chainage. After a review's edit, `refitting` fits assets again.
"""

from permway.assets.register.build import Register, build_register

__all__ = ["Register", "build_register"]
