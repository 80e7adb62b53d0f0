"""Camera intrinsics, as Open3D, the RealSense SDK and Viewer, ROS and OpenCV save them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from permway.ballast.recording.frames import DEFAULT_DEPTH_UNIT_M, Intrinsics, is_plausible_depth_unit
from permway.errors import InputError
from permway.files.text import read_text

CALIBRATION_SUFFIXES = (".json", ".yaml", ".yml", ".txt", ".csv", ".tsv", ".ini", ".toml")
# Both are well above what the tools write.
_MAX_FILE_BYTES = 200_000
_MAX_NESTING = 4
# Both are relative, and allow for rounding in the saved values.
_ASPECT_RATIO_TOLERANCE = 0.01
_INTRINSICS_TOLERANCE = 0.005
# Of the image's side. The next image size, 960 px for 848, moves the principal point by 0.066.
_MAX_PRINCIPAL_OFFSET = 0.045

_MATRIX_KEYS = ("intrinsicmatrix", "cameramatrix", "k", "camk", "intrinsics", "intrinsic", "matrix")
_MATRIX_SHAPES = {9: (3, 3), 12: (3, 4), 16: (4, 4)}
_KEY_SYNONYMS = {
    "ppx": "cx",
    "ppy": "cy",
    "w": "width",
    "h": "height",
    "imagewidth": "width",
    "imageheight": "height",
    "resolutionx": "width",
    "resolutiony": "height",
    "depthunit": "depthscale",
    "depthunits": "depthscale",
}
# Aligned depth has the colour camera's intrinsics. "Rectified" is the Viewer's word for the depth camera.
_STREAM_PATTERNS = {"colour": "colou?r|rgb|aligned", "depth": "depth|rectified|infra"}
_REMEDY = "Put a file beside the images with the colour camera's width, height, fx, fy, cx and cy, as numbers."
_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_KEY_VALUE = re.compile(rf"([A-Za-z][\w .]{{0,30}}?)\"?[ \t]*[:=,;\t ][ \t]*\"?({_NUMBER})\b")
_SDK_PRINTOUT = re.compile(r"(\d+)x(\d+)\s+p\[(\S+) (\S+)\]\s+f\[(\S+) (\S+)\]")


class Calibration(NamedTuple):
    intrinsics: Intrinsics
    depth_unit_m: float


@dataclass(frozen=True)
class _Candidate:
    """One camera found in a file."""

    label: str  # the file's name and the keys that lead to the camera
    intrinsics: Intrinsics
    states_size: bool

    @property
    def stream_name(self) -> str:
        """The stream that `label` names: "colour", "depth" or ""."""
        return next((name for name, pattern in _STREAM_PATTERNS.items() if re.search(pattern, self.label.lower())), "")


def read_calibration(directory: Path, paths: list[Path], width: int, height: int, *, has_colour: bool) -> Calibration:
    """Find in `paths` the camera that took images of this size, and the depth unit. Errors name `directory`."""
    candidates, depth_unit_m = [], DEFAULT_DEPTH_UNIT_M
    for path in paths:
        if path.stat().st_size > _MAX_FILE_BYTES:
            continue
        with suppress(InputError):  # an unrelated file that is not text
            for key_path, values in _iter_mappings(_parse_document(read_text(path))):
                with suppress(KeyError, ValueError, TypeError, IndexError, OverflowError):
                    label = f"{path.name} {key_path}".strip()
                    candidates.append(_Candidate(label, _parse_intrinsics(values, width, height), "width" in values))
                with suppress(KeyError, ValueError, TypeError, ZeroDivisionError):
                    # Open3D saves units per metre, and the RealSense SDK metres per unit.
                    depth_scale = _parse_number(values["depthscale"])
                    depth_unit_m = min(depth_scale, 1 / depth_scale)
    if not is_plausible_depth_unit(depth_unit_m):
        raise InputError(
            f"depth_scale gives an invalid depth unit, {depth_unit_m:g} m. Use 0.001 for millimetres.", path=directory
        )
    candidates = [candidate for candidate in candidates if candidate.intrinsics.is_plausible()]
    if not candidates:
        searched = f" in {', '.join(path.name for path in paths[:3])}" if paths else ""
        raise InputError(f"no usable camera intrinsics{searched}. {_REMEDY}", path=directory)
    best = _select_candidate(directory, candidates, width, height, has_colour)
    if has_colour and best.stream_name == "depth":
        raise InputError(
            f"{best.label} gives the depth camera's intrinsics, but depth must be aligned to colour. Give the "
            "colour camera's, in a file with 'color' in its name, or give the .bag or .db3 file.",
            path=directory,
        )
    cx, cy = best.intrinsics.cx, best.intrinsics.cy
    if not best.states_size and max(abs(cx / width - 0.5), abs(cy / height - 0.5)) > _MAX_PRINCIPAL_OFFSET:
        raise InputError(
            f"{best.label} states no image size, and its principal point suggests about {2 * cx:.0f}×{2 * cy:.0f} "
            f"pixels, but the images are {width}×{height}. {_REMEDY}",
            path=directory,
        )
    return Calibration(best.intrinsics.scale_to(width, height), depth_unit_m)


def _select_candidate(
    directory: Path, candidates: list[_Candidate], width: int, height: int, has_colour: bool
) -> _Candidate:
    def rank_candidate(candidate: _Candidate) -> tuple[bool, bool, bool]:
        target_stream = "colour" if has_colour else "depth"
        return candidate.stream_name == target_stream, not candidate.stream_name, candidate.intrinsics.width == width

    def has_image_aspect_ratio(intrinsics: Intrinsics) -> bool:
        return abs(intrinsics.width * height / (intrinsics.height * width) - 1) < _ASPECT_RATIO_TOLERANCE

    compatible = [candidate for candidate in candidates if has_image_aspect_ratio(candidate.intrinsics)]
    if not compatible:
        sizes = {f"{candidate.intrinsics.width}×{candidate.intrinsics.height}" for candidate in candidates}
        raise InputError(
            f"the intrinsics are for {', '.join(sorted(sizes))} pixels and the images are {width}×{height}. {_REMEDY}",
            path=directory,
        )
    best = max(compatible, key=rank_candidate)
    best_values = astuple(best.intrinsics.scale_to(width, height))
    for other in compatible:
        other_values = astuple(other.intrinsics.scale_to(width, height))
        is_equal = np.allclose(other_values, best_values, rtol=_INTRINSICS_TOLERANCE)
        if not is_equal and rank_candidate(other) == rank_candidate(best):
            raise InputError(
                f"{best.label} and {other.label} give different camera intrinsics. "
                "Keep only those of the camera that the depth is aligned to.",
                path=directory,
            )
    return best


def _parse_document(text: str) -> Any:
    """Try JSON, the SDK's printout, YAML, key-value lines and a table, in that order."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if printout := _SDK_PRINTOUT.search(text):
        return dict(zip(("width", "height", "cx", "cy", "fx", "fy"), printout.groups(), strict=True))
    if document := _parse_yaml(text):
        return document
    pairs = _KEY_VALUE.findall(text)
    if any(_normalize_key(key) == "fx" for key, _ in pairs):
        return dict(pairs)
    return _parse_table(text)


def _parse_yaml(text: str) -> dict[str, Any] | None:
    """Return the first document, if it has a camera matrix or a nested mapping."""
    if "*" in text:  # aliases can expand exponentially
        return None
    try:
        # BaseLoader leaves every value as text and ignores tags, such as OpenCV's.
        document = next(yaml.load_all(text.removeprefix("%YAML:1.0"), yaml.BaseLoader), None)
    except yaml.YAMLError, RecursionError:
        return None
    if not isinstance(document, dict):
        return None
    is_nested = any(_normalize_key(key) in _MATRIX_KEYS or isinstance(value, dict) for key, value in document.items())
    return document if is_nested else None


def _parse_table(text: str) -> dict[str, str] | list[str]:
    """Return the row below a heading row with fx, or else the cells of all numeric rows, as a flat matrix."""
    rows = []
    for line in text.splitlines():
        separator = r"\s*;\s*|\s+" if ";" in line or "\t" in line else r"[\s,]+"
        cells = [cell.strip('[]"') for cell in re.split(separator, line)]
        if any(cells):
            rows.append([cell for cell in cells if cell])
    for headings, values in pairwise(rows):
        if "fx" in map(_normalize_key, headings):
            return dict(zip(headings, values, strict=False))
    return [cell for row in rows if re.fullmatch(_NUMBER, row[0]) for cell in row]


def _iter_mappings(node: Any, key_path: str = "", depth: int = 0) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield every mapping in a document. Dotted keys, like the Viewer's `rectified.0.fx`, count as nested."""
    if isinstance(node, list) and not any(isinstance(item, dict) for item in node):
        yield key_path, {"matrix": node} if depth == 0 else {}
    elif isinstance(node, dict | list) and depth <= _MAX_NESTING:
        mappings: dict[str, dict[str, Any]] = {}
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            prefix, _, name = str(key).rpartition(".")
            name = _normalize_key(name)
            mappings.setdefault(f"{key_path} {prefix}".strip(), {})[name] = value
            is_matrix = name in _MATRIX_KEYS and isinstance(value, dict) and "data" in value
            if not is_matrix:
                yield from _iter_mappings(value, f"{key_path} {key}".strip(), depth + 1)
        yield from mappings.items()


def _parse_intrinsics(values: dict[str, Any], default_width: int, default_height: int) -> Intrinsics:
    if "fx" in values:
        fx, fy, cx, cy = (_parse_number(values[name]) for name in ("fx", "fy", "cx", "cy"))
    else:
        node = values[max(_MATRIX_KEYS, key=values.__contains__)]  # the first key present, or KeyError
        elements = [_parse_number(cell) for cell in np.ravel(node["data"] if isinstance(node, dict) else node)]
        matrix = np.reshape(elements, _MATRIX_SHAPES[len(elements)])[:3, :3]
        if matrix[2, 0]:  # Open3D and MATLAB save it column-major
            matrix = matrix.T
        (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    if "width" in values:
        return Intrinsics(int(_parse_number(values["width"])), int(_parse_number(values["height"])), fx, fy, cx, cy)
    return Intrinsics(default_width, default_height, fx, fy, cx, cy)


def _normalize_key(key: Any) -> str:
    normalized = re.sub(r"[\W_]", "", str(key).lower())
    return _KEY_SYNONYMS.get(normalized, normalized)


def _parse_number(value: Any) -> float:
    return float(str(value).replace(",", "."))
