"""The stages of a training run: load the samples, fit the network, export it and calibrate its threshold."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from permway import __version__
from permway.datasets import Dataset, LabelledPhoto
from permway.datasets.records import count_boxes
from permway.detection.photos import DetectorConfig
from permway.errors import InputError
from permway.progress import ProgressCallback
from permway.survey.directories import open_work_directory
from permway.survey.runner import CPU_COUNT
from permway.training.augmentation import MosaicSampler, StoredSample, TrainingSample
from permway.training.evaluation import predict_photos
from permway.training.export import to_onnx, write_model
from permway.training.loop import TimeBudget, fit
from permway.training.network import STRIDES
from permway.training.parallel import map_photos
from permway.training.plan import NetworkPlan, build_network, plan_network
from permway.training.results import TrainingResult
from permway.training.samples import choose_mosaic_size, extract_samples, store_samples
from permway.training.scoring import find_best_threshold, rank_detections, score_classes
from permway.training.settings import TrainingSettings
from permway.training.splits import hash_photo
from permway.training.weights import Checkpoint, write_checkpoint

# How the time limit is divided. These are estimates for a slow CPU.
EXPORT_TIME_S = 9.0  # to write the model and load it again
MAX_EXPORT_FRACTION = 1 / 3
MAX_LOADING_FRACTION = 0.4
MAX_VALIDATION_FRACTION = 0.1
INFERENCE_S_PER_MEGAPIXEL = 0.3  # of the network's input, on one core; post-processing costs about one megapixel
MIN_STAGE_TIME_S = 3.0  # for loading and for validation, however short the run

NMS_MAX_IOU = 0.5  # as for a true positive in PASCAL VOC

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _TrainingData:
    photos: list[LabelledPhoto]  # those that were loaded within the time limit
    samples: list[StoredSample]
    loading_time_s: float

    def estimate_inference_time_s(self) -> float:
        """Return the time to decode one photo and detect objects in it."""
        megapixels = sum(sample.pixel_count for sample in self.samples) / 1e6 / len(self.photos)
        return self.loading_time_s / len(self.photos) + INFERENCE_S_PER_MEGAPIXEL * max(megapixels, 1) / CPU_COUNT


@torch.random.fork_rng(devices=[])  # restores the host program's CPU generator
def run_training(
    source: Path,
    dataset: Dataset,
    output_directory: Path,
    settings: TrainingSettings,
    start_s: float,
    progress: ProgressCallback,
) -> TrainingResult:
    """Train on `dataset`, which was read from `source`. The time limit counts from `start_s`, by time.monotonic()."""
    _configure_torch(settings)
    training_photos = _shuffle_photos(dataset.get_split("train"))
    validation_photos = _shuffle_photos(dataset.get_split("val"))
    plan = plan_network(settings, dataset.classes, training_photos)
    if omitted_classes := [name for name in dataset.classes if name not in plan.classes]:
        logger.warning("No training photo has a box of %s, so the model omits that.", ", ".join(omitted_classes))
    network = build_network(plan, settings)
    model_name, checkpoint_name = f"{plan.arch}.onnx", "checkpoint.pt"

    labels = [(photo.split, photo.boxes.xyxy.tolist(), photo.boxes.labels.tolist()) for photo in dataset.photos]
    inputs = [settings.weights, *(photo.path for photo in dataset.photos)]
    with (
        open_work_directory(output_directory, "model", inputs, (settings, labels)) as directory,
        ExitStack() as cleanup,
    ):
        samples_path = directory.scratch_directory / "samples.bin"
        cleanup.callback(samples_path.unlink, missing_ok=True)  # It is large, and a resumed run writes it again.
        data = _load_training_data(training_photos, plan, samples_path, settings.time_limit_s, progress)
        if not any(len(sample.targets) for sample in data.samples):
            raise InputError(
                "no photo with a box could be read. Copy the photos again.", path=source, parameter="source"
            )

        budget = _allocate_time(start_s, settings, len(validation_photos) * data.estimate_inference_time_s())
        mosaic_size = (plan.size, plan.size) if plan.fixed_size else choose_mosaic_size(data.samples)
        sampler = MosaicSampler(data.samples, *mosaic_size)
        network, state = fit(network, sampler, settings, budget, directory.scratch_directory / "state.pt", progress)
        deadline_s = time.monotonic() + settings.time_limit_s - state.elapsed_s - MIN_STAGE_TIME_S

        photo_hashes = tuple(sorted({*plan.initial_checkpoint.photos, *map(hash_photo, data.photos)}))
        weights = network.cpu().state_dict()
        checkpoint = Checkpoint(
            weights, plan.arch, plan.backbone, plan.size, plan.classes, photo_hashes, plan.defect_classes
        )
        write_checkpoint(checkpoint, directory.path / checkpoint_name)

        metadata = _build_metadata(plan, settings, source, data, state.step_count, photo_hashes)
        model = to_onnx(network, plan.fixed_size)
        uncalibrated = DetectorConfig(directory.scratch_directory / "uncalibrated.onnx")
        write_model(model, metadata, uncalibrated.model_path)
        timeout_s = max(deadline_s - time.monotonic(), MIN_STAGE_TIME_S)
        predictions = predict_photos("Choosing the threshold", validation_photos, uncalibrated, progress, timeout_s)
        if rankings := rank_detections(predictions, plan.classes):
            confidence = find_best_threshold(rankings)
        else:
            confidence = uncalibrated.detector.card.confidence
            logger.warning("No validation photo has a box, so the threshold is %g. Label more photos.", confidence)
        write_model(model, {**metadata, "confidence": confidence}, directory.path / model_name)
    return TrainingResult(
        model_path=directory.path / model_name,
        checkpoint_path=directory.path / checkpoint_name,
        epochs=state.epochs,
        confidence=confidence,
        validation=score_classes(rankings, confidence),
    )


def _configure_torch(settings: TrainingSettings) -> None:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "--device cuda: PyTorch finds no CUDA device. Install its CUDA build, or use the CPU.", parameter="device"
        )
    torch.set_num_threads(torch.get_num_threads())  # Pin the count, since importing Ultralytics requests one thread.
    torch.manual_seed(settings.seed)


def _shuffle_photos(photos: list[LabelledPhoto]) -> list[LabelledPhoto]:
    """Shuffle, so that the photos processed before a timeout are an unbiased sample."""
    return random.Random(0).sample(photos, len(photos))


def _load_training_data(
    photos: Sequence[LabelledPhoto], plan: NetworkPlan, path: Path, time_limit_s: float, progress: ProgressCallback
) -> _TrainingData:
    start_s = time.monotonic()
    timeout_s = MAX_LOADING_FRACTION * time_limit_s + MIN_STAGE_TIME_S
    loaded_photos = []

    def iter_samples() -> Iterator[TrainingSample]:
        for photo, samples in map_photos(
            "Reading photos", lambda photo: extract_samples(photo, plan.classes, plan.size), photos, progress, timeout_s
        ):
            loaded_photos.append(photo)
            yield from samples

    samples = store_samples(iter_samples(), path)
    return _TrainingData(loaded_photos, samples, time.monotonic() - start_s)


def _allocate_time(start_s: float, settings: TrainingSettings, validation_time_s: float) -> TimeBudget:
    """Return the budget of the training loop, which leaves time for export and validation."""
    limit_s = settings.time_limit_s
    export_time_s = min(EXPORT_TIME_S, MAX_EXPORT_FRACTION * limit_s)
    validation_time_s = min(validation_time_s, MAX_VALIDATION_FRACTION * limit_s)
    return TimeBudget(start_s, deadline_s=start_s + limit_s - export_time_s - validation_time_s)


def _build_metadata(
    plan: NetworkPlan,
    settings: TrainingSettings,
    source: Path,
    data: _TrainingData,
    step_count: int,
    photo_hashes: Sequence[str],
) -> dict[str, object]:
    box_counts = ", ".join(f"{count} {name}" for name, count in count_boxes(data.photos).most_common())
    if settings.weights:
        origin = settings.weights.name
    else:
        origin = "random weights" if settings.from_scratch or plan.arch == "yolov8" else "a pretrained backbone"
    return {
        "names": dict(enumerate(plan.classes)),
        "imgsz": [plan.size, plan.size],
        "stride": STRIDES[-1],
        "task": "detect",
        "max_iou": NMS_MAX_IOU,
        "box_voting": True,
        "architecture": f"{plan.arch} ({plan.backbone})",
        "trained_on": f"{source.resolve().name}: {len(data.photos)} photos with {box_counts}",
        "training": f"permway {__version__}, {step_count} steps from {origin}, seed {settings.seed}",
        **({"license": "AGPL-3.0, by Ultralytics' terms"} if plan.arch == "yolov8" else {}),
        **({"defect_classes": list(plan.defect_classes)} if plan.defect_classes else {}),
        "closer_look": len(data.samples) > len(data.photos),
        "training_photos": " ".join(photo_hashes),
    }
