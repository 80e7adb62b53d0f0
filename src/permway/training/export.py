"""Exports a network as one ONNX file with its metadata, in the layout of Ultralytics' exports."""

import io
import warnings
from pathlib import Path

import onnx
import torch
from torch import nn

from permway.training.settings import MIN_INPUT_PX

OPSET = 17


def to_onnx(network: nn.Module, fixed_size: int | None) -> onnx.ModelProto:
    """Without `fixed_size` (pixels), the input's sides may be any multiple of the stride."""
    dynamic_input_axes = {0: "batch"} if fixed_size else {0: "batch", 2: "height", 3: "width"}
    side_px = fixed_size or MIN_INPUT_PX
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.cpu().eval(),
            (torch.zeros(1, 3, side_px, side_px),),
            file,
            input_names=["images"],
            output_names=["output0"],
            dynamic_axes={"images": dynamic_input_axes, "output0": {0: "batch", 2: "anchors"}},
            opset_version=OPSET,
            dynamo=False,  # tracing takes a second or two of the time limit, and Dynamo ten times as long
        )
    return onnx.load_from_string(file.getvalue())


def write_model(model: onnx.ModelProto, metadata: dict[str, object], path: Path) -> None:
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
