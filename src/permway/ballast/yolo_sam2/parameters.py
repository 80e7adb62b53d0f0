"""The method's parameters: the rule file's [yolo_sam2] table, where each is explained.

The field names are the keys of users' rule files and columns in their surveys, so they can't be renamed.
"""

import re
from dataclasses import dataclass, fields, replace

from permway.survey.schema import map_to_table

CRITERIA = ("C1", "C2", "CY")
SAM2_WINDOW_PX = 32  # the stride of its coarsest feature map
MAX_SAM2_SIZE_PX = 2048  # twice the size that it was trained at
MAX_VALUE = 10_000  # of a length or count; catches a wrong unit


@map_to_table("parameters")
@dataclass(frozen=True)
class Parameters:
    boxes: str = "upright"
    criteria: str = "C1 C2"

    confidence: float = 0.3
    overlap_iou: float = 0.35
    central_share: float = 0.7
    insufficient_class: str = "insufficient"

    sam2: str = "facebook/sam2.1-hiera-tiny"
    prompting: str = "frame"
    sam2_size_px: int = 384
    closing_px: int = 9
    island_share: float = 0.2

    fallback_offset_px: float = 10.0
    mad_limit: float = 3.5
    ransac_iterations: int = 160
    ransac_tolerance_mm: float = 10.0
    moving_average_weight: float = 0.2

    reference_offset_px: float = 5.0
    smoothing_share: float = 0.2
    depression_mm: float = 30.0
    depressed_share: float = 0.4
    edge_band_share: float = 0.4
    edge_gap_share: float = 0.18
    edge_gap_length_share: float = 0.2
    seen_share: float = 0.9

    def __post_init__(self) -> None:
        for name, choices in (("boxes", ("upright", "rotated")), ("prompting", ("frame", "crop"))):
            object.__setattr__(self, name, getattr(self, name).strip().lower())
            _check_parameter(getattr(self, name) in choices, name, f'"{choices[0]}" or "{choices[1]}"')
        _check_parameter(
            set() < self.enabled_criteria <= set(CRITERIA), "criteria", 'one or more of C1, C2 and CY, as "C1 C2"'
        )
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name.endswith(("_share", "_iou", "_weight", "confidence")):
                _check_parameter(0 <= value <= 1, field.name, "between 0 and 1")
            elif not isinstance(value, str):
                _check_parameter(0 <= value <= MAX_VALUE, field.name, f"between 0 and {MAX_VALUE}")
        for name in ("mad_limit", "ransac_iterations", "ransac_tolerance_mm", "moving_average_weight", "closing_px"):
            _check_parameter(getattr(self, name) > 0, name, "above 0")
        _check_parameter(0 < self.edge_band_share <= 0.5, "edge_band_share", "above 0 and at most 0.5")
        _check_parameter(
            self.sam2_size_px % SAM2_WINDOW_PX == 0 and 0 < self.sam2_size_px <= MAX_SAM2_SIZE_PX,
            "sam2_size_px",
            f"a multiple of {SAM2_WINDOW_PX}, up to {MAX_SAM2_SIZE_PX}",
        )

    @property
    def enabled_criteria(self) -> set[str]:
        return set(re.findall(r"\w+", self.criteria.upper()))

    @property
    def uses_depth(self) -> bool:
        return self.enabled_criteria != {"CY"}

    @property
    def variant(self) -> str:
        """The name that the paper's Table I gives these boxes and criteria."""
        if not self.uses_depth:
            return "YOLO Only"
        return "-".join(["CD-YOLO-SAM2", "RBB" if self.boxes == "rotated" else "AABB", *sorted(self.enabled_criteria)])

    def is_insufficient(self, label: str) -> bool:
        return label.strip().casefold() == self.insufficient_class.strip().casefold()

    def list_paper_variants(self) -> list[Parameters]:
        """Return the seven variants of the paper's Table I, in its order."""
        return [replace(self, criteria="CY")] + [
            replace(self, boxes=boxes, criteria=criteria)
            for criteria in ("C1 C2", "C1 CY", "C1 C2 CY")
            for boxes in ("upright", "rotated")
        ]


def _check_parameter(is_valid: bool, name: str, expected: str) -> None:
    if not is_valid:
        raise ValueError(f"{name} must be {expected}")
