"""Minimal ONNX detectors with known outputs, and images for them."""

import cv2
import numpy as np
import onnx
from onnx import numpy_helper, parser

RED, GREEN = (0, 0, 255), (0, 255, 0)
CLASS_NAMES = {0: "mast", 1: "weight"}

_COLOR_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
color_boxes (float[{shape}] images) => (float[{output}] output0) {{
    color_excess = Conv(images, color_filters)
    is_saturated = Greater(color_excess, min_excess)
    mask = Cast<to=1>(is_saturated)
    columns = ReduceMax<axes=[2], keepdims=0>(mask)
    rows = ReduceMax<axes=[3], keepdims=0>(mask)
    first_column = ArgMax<axis=2>(columns)
    first_row = ArgMax<axis=2>(rows)
    left = Cast<to=1>(first_column)
    top = Cast<to=1>(first_row)
    width = ReduceSum(columns, last_axis)
    height = ReduceSum(rows, last_axis)
    top_left = Concat<axis=2>(left, top)
    size = Concat<axis=2>(width, height)
    is_present = ReduceMax<axes=[2]>(rows)
    {head}
}}
"""
_HEADS = {
    "anchors": """
        half_size = Mul(size, half)
        center = Add(top_left, half_size)
        scores = Mul(is_present, class_scores)
        predictions = Concat<axis=2>(center, size, scores)
        output0 = Transpose<perm=[0, 2, 1]>(predictions)""",
    "rows": """
        bottom_right = Add(top_left, size)
        class_id = Mul(is_present, class_ids)
        output0 = Concat<axis=2>(top_left, bottom_right, is_present, class_id)""",
}
_CONSTANTS = {
    "color_filters": np.float32([[1, -1, 0], [-1, 1, 0]])[..., None, None],
    "min_excess": np.float32(0.5),
    "half": np.float32(0.5),
    "last_axis": np.int64([2]),
    "class_scores": np.eye(2, dtype=np.float32) * 0.9,
    "class_ids": np.float32([[0], [1]]),
}


def write_color_model(path, head="anchors", shape="N,3,H,W", **metadata):
    """Write a model that detects red pixels as a mast, and green pixels as a weight."""
    output = "N,6,2" if head == "anchors" else "N,2,6"
    model = parser.parse_model(_COLOR_GRAPH.format(shape=shape, output=output, head=_HEADS[head]))
    input_names = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(_CONSTANTS[name], name) for name in _CONSTANTS if name in input_names
    )
    return _save_model(model, path, metadata)


def write_constant_model(path, output, size_px=320, **metadata):
    """Write a model that returns `output` for any image."""
    output = np.float32(output)[None]
    model = parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        constant (float[1,3,{size_px},{size_px}] images) => (float{list(output.shape)} output0) {{
            max_value = ReduceMax<keepdims=0>(images)
            zero = Sub(max_value, max_value)
            output0 = Add(constant_output, zero)
        }}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(output, "constant_output"))
    return _save_model(model, path, metadata)


def draw_scene(width, height, mast=None, weight=None):
    image = np.full((height, width, 3), 90, np.uint8)
    for box, color in ((mast, RED), (weight, GREEN)):
        if box:
            cv2.rectangle(image, box[:2], (box[2] - 1, box[3] - 1), color, cv2.FILLED)
    return image


def _save_model(model, path, metadata):
    metadata = {"names": CLASS_NAMES, "imgsz": [320, 320], "stride": 32} | metadata
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items() if value is not None})
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path
