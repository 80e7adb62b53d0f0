"""The training loop. Its schedule follows the wall clock, so the learning rate has decayed by the deadline."""

import math
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel

from permway.errors import InputError
from permway.files.atomic import write_atomically
from permway.progress import Progress, ProgressCallback
from permway.training.augmentation import MosaicSampler
from permway.training.batches import Batch, BatchDataset, Step, load_batches
from permway.training.settings import TrainingSettings

# Hyperparameters. None was tuned on real photos of lineside assets.
PIXELS_PER_STEP = {"cpu": 600_000, "cuda": 4_800_000}
MAX_BATCH_SIZE = 16
PEAK_LEARNING_RATE = 2e-3
BACKBONE_LR_FACTOR = 0.4  # multiplies PEAK_LEARNING_RATE for pretrained parameters
FINAL_LR_FACTOR = 0.02
WEIGHT_DECAY = 0.05
ADAM_BETAS = (0.9, 0.99)
MAX_GRADIENT_NORM = 10
WARMUP_STEPS = 30
DECAY_FRACTION = 0.7  # of the schedule, at its end, over which the learning rate falls linearly
FINAL_PHASE_FRACTION = 0.15  # of the schedule, with milder augmentation
EMA_INTERVAL_STEPS = 4
EMA_WINDOW_DIVISOR = 12  # the moving average spans about the last twelfth of the steps

LOSS_WINDOW_STEPS = 30  # smooths the loss that is displayed
SAVE_INTERVAL_S = 30.0


@dataclass(frozen=True)
class TimeBudget:
    """Both fields are values of time.monotonic()."""

    start_s: float
    deadline_s: float


@dataclass(frozen=True)
class TrainingState:
    step_count: int = 0
    schedule_fraction: float = 0.0
    elapsed_s: float = 0.0  # including earlier, interrupted runs
    epochs: float = 0.0
    mean_loss: float = 0.0


def fit(
    network: nn.Module,
    sampler: MosaicSampler,
    settings: TrainingSettings,
    budget: TimeBudget,
    state_path: Path,
    progress: ProgressCallback,
) -> tuple[nn.Module, TrainingState]:
    """Train `network`, resuming from `state_path` if it exists. Return the moving average (EMA) of its weights."""
    network.to(settings.device, memory_format=torch.channels_last).train()
    ema_network = AveragedModel(network, avg_fn=_compute_moving_average, use_buffers=True).eval()
    optimizer = _build_optimizer(network, settings.from_scratch)
    state = TrainingState()
    scheduler = LambdaLR(optimizer, lambda _: _compute_lr_factor(state))
    components = [network, ema_network, optimizer, scheduler]
    state = initial_state = _restore_state(components, state_path)

    mosaic_pixel_count = sampler.width * sampler.height
    batch_size = min(MAX_BATCH_SIZE, max(1, round(PIXELS_PER_STEP[settings.device] / mosaic_pixel_count)))
    epochs_per_step = batch_size * mosaic_pixel_count / sum(sample.pixel_count for sample in sampler.samples)
    loop_start_s = last_save_s = time.monotonic()
    remaining_s = max(budget.deadline_s - initial_state.elapsed_s - loop_start_s, 1e-3)
    fraction_per_s = (1 - initial_state.schedule_fraction) / remaining_s
    steps = (Step(number, state.schedule_fraction > 1 - FINAL_PHASE_FRACTION) for number in count(state.step_count))
    with closing(load_batches(BatchDataset(sampler, batch_size, settings.seed), steps, settings.device)) as batches:
        while state.schedule_fraction < 1:
            step_count = state.step_count + 1
            batch = next(batches)
            loss = _run_step(network, optimizer, batch, step_count)
            now_s = time.monotonic()
            if step_count % EMA_INTERVAL_STEPS == 1:
                ema_network.update_parameters(network)
            epochs = step_count * epochs_per_step
            time_fraction = initial_state.schedule_fraction + fraction_per_s * (now_s - loop_start_s)
            state = TrainingState(
                step_count=step_count,
                schedule_fraction=max(time_fraction, epochs / (settings.epochs or math.inf)),
                elapsed_s=initial_state.elapsed_s + now_s - budget.start_s,
                epochs=epochs,
                mean_loss=state.mean_loss + (loss - state.mean_loss) / min(step_count, LOSS_WINDOW_STEPS),
            )
            scheduler.step()
            if now_s - last_save_s >= SAVE_INTERVAL_S or state.schedule_fraction >= 1:
                _save_state(components, state, state_path)
                last_save_s = now_s
            progress(
                Progress(
                    "Training", min(state.schedule_fraction, 1.0), f"epoch {epochs:.1f}, loss {state.mean_loss:.2f}"
                )
            )
    return ema_network.module, state


def _build_optimizer(network: nn.Module, from_scratch: bool) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            is_pretrained = not from_scratch and (".body." in name or ".features." in name)
            peak_lr = PEAK_LEARNING_RATE * (BACKBONE_LR_FACTOR if is_pretrained else 1)
            weight_decay = WEIGHT_DECAY if parameter.ndim > 1 else 0.0  # not for biases or normalization layers
            groups[peak_lr, weight_decay].append(parameter)
    parameter_groups = [
        {"params": parameters, "lr": peak_lr, "weight_decay": weight_decay}
        for (peak_lr, weight_decay), parameters in groups.items()
    ]
    return torch.optim.AdamW(parameter_groups, betas=ADAM_BETAS, fused=True)


def _run_step(network: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch, step: int) -> float:
    """Update the weights once, and return the loss."""
    device = batch.images.device.type
    with torch.autocast(device, torch.bfloat16, enabled=_has_native_bfloat16(device)):
        loss = network.compute_loss(batch.images, batch.targets)
    if not loss.isfinite():
        raise InputError(f"Training diverged: loss is {loss.item()} at step {step}. Change --weights or --seed.")
    loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM, foreach=True)
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def _has_native_bfloat16(device: str) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


def _compute_lr_factor(state: TrainingState) -> float:
    """For the step after `state`: a warm-up by steps, a plateau, and a linear decay by the schedule."""
    decay_factor = FINAL_LR_FACTOR + (1 - state.schedule_fraction) / DECAY_FRACTION
    return min((state.step_count + 1) / WARMUP_STEPS, 1, decay_factor)


def _compute_moving_average(average: Tensor, current: Tensor, update_count: Tensor) -> Tensor:
    return average + (current - average) * (EMA_WINDOW_DIVISOR / (update_count + 1)).clamp(max=1)


def _save_state(components: list[nn.Module], state: TrainingState, path: Path) -> None:
    # A Python file object reports a full disk as OSError; PyTorch's own writer does not.
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save({"components": [component.state_dict() for component in components], "state": asdict(state)}, file)


def _restore_state(components: list[nn.Module], path: Path) -> TrainingState:
    if not path.exists():
        return TrainingState()
    saved = torch.load(path, map_location="cpu", weights_only=True)
    for component, state_dict in zip(components, saved["components"], strict=True):
        component.load_state_dict(state_dict)
    return TrainingState(**saved["state"])
