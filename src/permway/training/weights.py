"""Checkpoints and other weights files. Reading one runs no code from it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from permway.errors import InputError, attach_parameter
from permway.limits import MAX_MODEL_BYTES, require_file

MIN_MATCHING_FRACTION = 0.5  # of a network's parameters; a new class count changes far fewer


@dataclass(frozen=True)
class Checkpoint:
    """Weights and, if permway trained them, their metadata. The field names are the keys in checkpoint.pt."""

    weights: dict[str, Tensor]
    arch: str | None = None
    backbone: str | None = None
    size: int | None = None
    classes: tuple[str, ...] = ()
    photos: tuple[str, ...] = ()  # hashes of the training photos
    defect_classes: tuple[str, ...] = ()


class _StubModule(nn.Module):
    """Replaces each class that a pickle names. It holds the tensors and runs no code."""

    def __init__(self, *_: object) -> None:
        super().__init__()


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    with path.open("wb") as file:
        torch.save(asdict(checkpoint), file)


@attach_parameter("weights")
def read_checkpoint(path: Path) -> Checkpoint:
    """Read permway's checkpoint, a state dict, a safetensors file, or Ultralytics' pickled model."""
    require_file(path, MAX_MODEL_BYTES)
    try:
        saved = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickle_safely(path)
        checkpoint = Checkpoint(**saved) if "weights" in saved else Checkpoint(_extract_state_dict(saved))
        if not all(isinstance(value, Tensor) for value in checkpoint.weights.values()):
            raise ValueError(path)
    except Exception as error:  # PyTorch raises many types on an invalid file.
        raise InputError(
            "not a weights file, or a corrupt one. Give the checkpoint.pt that `permway train` wrote.",
            path=path,
        ) from error
    return checkpoint


def _unpickle_safely(path: Path) -> Any:
    class_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_StubModule, name) for name in class_names]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _extract_state_dict(saved: dict[str, Any]) -> dict[str, Tensor]:
    """Prefix the keys with `core.`, the attribute under which permway wraps another library's network."""
    model = saved.get("ema") or saved.get("model") or saved
    weights = model.state_dict() if isinstance(model, nn.Module) else model
    return {f"core.{name}": value for name, value in weights.items()}


def load_matching_weights(network: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    """Load the tensors whose name and shape match. The others, such as a resized class layer, keep their values."""
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    matching = {name: tensor for name, tensor in weights.items() if shapes.get(name) == tensor.shape}
    matching_count = sum(tensor.numel() for tensor in matching.values())
    if matching_count < MIN_MATCHING_FRACTION * sum(shape.numel() for shape in shapes.values()):
        raise InputError(
            "these weights are another network's. Give its --arch and --backbone.", path=path, parameter="weights"
        )
    network.load_state_dict(matching, strict=False)
