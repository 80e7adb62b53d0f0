"""Feeds the training loop with augmented batches. A batch depends on its step alone, so a resumed run repeats it."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from permway.survey.runner import CPU_COUNT
from permway.training.augmentation import MosaicSampler

SINGLE_IMAGE_PROBABILITY = 0.15
MIXUP_PROBABILITY = 0.3
FINAL_SINGLE_IMAGE_PROBABILITY = 0.5  # with no mixup, to resemble a survey's input
# A CPU's cores are all busy with the network. A GPU would wait for a single thread.
WORKER_COUNTS = {"cpu": 0, "cuda": min(CPU_COUNT - 1, 8)}


class Step(NamedTuple):
    number: int
    is_final_phase: bool


class Batch(NamedTuple):
    images: Tensor  # (batch, 3, height, width) RGB from 0 to 1
    targets: list[Tensor]  # (objects, 5) per image: xyxy in pixels, class id


@dataclass(frozen=True)
class BatchDataset(Dataset):
    sampler: MosaicSampler
    batch_size: int
    seed: int

    def __getitem__(self, step: Step) -> tuple[Tensor, list[Tensor]]:
        """Return (batch, height, width, 3) bytes, which are a quarter of the floats to transfer, and the targets."""
        rng = np.random.default_rng([self.seed, step.number])
        probabilities = (
            (FINAL_SINGLE_IMAGE_PROBABILITY, 0)
            if step.is_final_phase
            else (SINGLE_IMAGE_PROBABILITY, MIXUP_PROBABILITY)
        )
        samples = [self.sampler.draw_sample(rng, *probabilities) for _ in range(self.batch_size)]
        images = torch.from_numpy(np.stack([sample.image for sample in samples]))
        return images, [torch.from_numpy(sample.targets) for sample in samples]


def load_batches(dataset: BatchDataset, steps: Iterable[Step], device: str) -> Generator[Batch]:
    """Workers read a few of `steps` ahead."""
    loader = DataLoader(
        dataset, batch_size=None, sampler=steps, num_workers=WORKER_COUNTS[device], pin_memory=device == "cuda"
    )
    for images, targets in loader:
        yield Batch(
            images.to(device, non_blocking=True).permute(0, 3, 1, 2).float().div_(255),
            [rows.to(device, non_blocking=True) for rows in targets],
        )
