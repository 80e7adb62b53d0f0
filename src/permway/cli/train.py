"""`permway train`"""

from dataclasses import asdict
from pathlib import Path

from permway.cli.console import show_progress
from permway.cli.dataset import DatasetArgument
from permway.cli.options import Out, expand_settings
from permway.cli.process import retain_freed_memory
from permway.training.settings import TrainingSettings


@expand_settings
def train(dataset: DatasetArgument, out: Out = Path("models"), *, settings: TrainingSettings) -> None:
    """Train a detector on labelled photos."""
    from permway.training.train import train_detector

    retain_freed_memory()
    with show_progress() as progress:
        result = train_detector(dataset, out, progress=progress, **asdict(settings))
    print(f"Trained for {result.epochs:.1f} epochs. Confidence threshold: {result.confidence:g}.")
    for name, score in result.validation.items():
        print(f"Validation, {name}: precision {score.precision:.2f}, recall {score.recall:.2f}, AP50 {score.ap50:.3f}")
    print(f"To continue with more photos, give --weights {result.checkpoint_path}")
    print(result.model_path)
