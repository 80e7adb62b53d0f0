"""Real exports, of networks with random weights, against Ultralytics' own predictions from the same files."""

import os
import subprocess
import sys

import numpy as np
import pytest

from permway.detection.photos import DetectorConfig, detect_in_photo

EXPORTS = ["fixed", "dynamic", "nms", "end-to-end"]
MAX_CORNER_ERROR_PX = 0.25  # half of the half-pixel shift that must be caught
MAX_SHIFT_PX = 0.05
# It runs in a subprocess, since importing Ultralytics patches OpenCV and Pillow.
EXPORT_SCRIPT = """
import cv2, numpy as np, shutil, torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

torch.manual_seed(0)
image = cv2.resize(np.random.default_rng(0).integers(0, 255, (20, 36, 3), np.uint8), (700, 390))
cv2.imwrite("photo.jpg", image)
exports = {"yolov8n": {"fixed": {}, "dynamic": {"dynamic": True}, "nms": {"nms": True}},
           "yolo26n": {"end-to-end": {"nms": False}}}
for family, variants in exports.items():
    yolo = YOLO(f"{family}.yaml")
    yolo.model = network = DetectionModel(f"{family}.yaml", nc=2, verbose=False)
    network.names, network.args, network.task = {0: "mast", 1: "słup"}, {}, "detect"
    # An untrained network gives every anchor the same score. This makes the scores depend on the image.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.fill_(0.3)
    head = network.model[-1]
    for branch in [*head.cv3, *getattr(head, "one2one_cv3", [])]:
        branch[-1].bias.data.fill_(-3)
        branch[-1].weight.data *= 8
    network.train()(torch.from_numpy(cv2.resize(image, (256, 160))).permute(2, 0, 1)[None] / 255)
    yolo.ckpt = {}
    yolo.save(f"{family}.pt")
    for name, options in variants.items():
        shutil.move(YOLO(f"{family}.pt").export(format="onnx", imgsz=256, simplify=False, **options), f"{name}.onnx")
        np.save(name, YOLO(f"{name}.onnx").predict("photo.jpg", imgsz=256, device="cpu")[0].boxes.data.numpy())
"""


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1"}
    environment = os.environ | offline | {"YOLO_CONFIG_DIR": str(directory)}
    subprocess.run([sys.executable, "-c", EXPORT_SCRIPT], cwd=directory, env=environment, check=True)
    return directory


@pytest.mark.parametrize("name", EXPORTS)
def test_boxes_match_ultralytics_predictions(export_directory, name):
    reference = np.load(export_directory / f"{name}.npy")
    # Ultralytics keeps boxes that lie wholly in the padding.
    reference = reference[(reference[:, 2:4] > reference[:, :2]).all(axis=1)]
    actual = detect_in_photo(
        export_directory / "photo.jpg", DetectorConfig(export_directory / f"{name}.onnx", full_precision=True)
    ).boxes
    assert len(actual) == len(reference) > 5
    rows = np.column_stack([actual.xyxy, actual.scores, actual.labels == "słup"])
    nearest = np.abs(reference[:, None] - rows).sum(axis=2).argmin(axis=1)
    # Rounding differs between CPUs and moves single corners. A shift moves all boxes along an axis.
    errors_px = actual.xyxy[nearest] - reference[:, :4]
    assert np.abs(errors_px).max() < MAX_CORNER_ERROR_PX
    assert np.abs(np.median(errors_px, axis=0)).max() < MAX_SHIFT_PX
    assert actual.scores[nearest] == pytest.approx(reference[:, 4], abs=1e-3)
    assert actual.labels[nearest].tolist() == [("mast", "słup")[int(index)] for index in reference[:, 5]]
