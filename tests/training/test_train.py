"""`permway train`, on tiny images and a tiny backbone that needs no download."""

import json
import os
import subprocess
import sys
import time
from importlib import import_module
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from dataset_factory import write_shapes_dataset

from permway.detection.model import Detector
from permway.errors import CancelledError, InputError
from permway.files.images import read_header
from permway.training import loop, pipeline, train
from permway.training.export import to_onnx, write_model
from permway.training.network import Backbone
from permway.training.ssd import Ssd
from permway.training.weights import load_matching_weights, read_checkpoint

TINY_NETWORK = ("--backbone", "test_resnet", "--from-scratch")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(loop, "MAX_BATCH_SIZE", 4)
    monkeypatch.setitem(loop.PIXELS_PER_STEP, "cpu", 50_000)
    monkeypatch.setattr(pipeline, "MIN_STAGE_TIME_S", 600)  # so that a busy machine reads every photo


@pytest.fixture
def dataset(tmp_path):
    return write_shapes_dataset(tmp_path / "shapes", {"train": 16, "val": 4, "test": 6})


def test_training_converges_writes_metadata_and_fine_tunes_from_its_checkpoint(permway, tmp_path, dataset):
    model = permway("train", dataset, "-o", tmp_path, "--epochs", 40, "--defect-class", "Sign", *TINY_NETWORK).path
    detector = Detector(model)
    assert (detector.classes, detector.card.width, detector.card.closer_look) == (("post", "sign"), 128, False)
    assert detector.card.defect_classes == ("sign",)
    assert detector.metadata["trained_on"].startswith("shapes: 16 photos with 16 ")
    scores = json.loads(permway("evaluate", dataset, "--model", model, "--json").stdout)["default.onnx"]["test"]["all"]
    assert min(scores.values()) > 0.85

    # The same seed makes the first model's training photos the validation photos here.
    extended_dataset = write_shapes_dataset(tmp_path / "extended_dataset", {"val": 4, "train": 16})
    fine_tuned_model = permway(
        "train", extended_dataset, "-o", tmp_path, "--epochs", 1, "--weights", model.with_name("checkpoint.pt")
    ).path
    assert Detector(fine_tuned_model).card.defect_classes == ("sign",)
    result = permway("evaluate", extended_dataset, "--model", fine_tuned_model, "--json")
    assert json.loads(result.stdout)["default.onnx"]["train"]["all"]["ap50"] > 0.8
    assert "was trained on 4 of the val photos" in result.stderr


def test_an_unknown_defect_class_is_refused_before_training(tmp_path, dataset):
    with pytest.raises(InputError, match=r"'crack' is none of the classes\. Choose from: post, sign") as error:
        train.train_detector(dataset, tmp_path / "out", defect_class="crack")
    assert (error.value.parameter, (tmp_path / "out").exists()) == ("defect_class", False)


def test_interrupted_run_resumes_to_an_identical_model(permway, tmp_path, dataset, monkeypatch):
    command = ("train", dataset, "-o", tmp_path / "out", "--epochs", 2, *TINY_NETWORK)
    uninterrupted = permway(*command).path
    step_calls, run_step = [], loop._run_step

    def interrupt_sixth_step(*arguments):
        step_calls.append(None)
        if len(step_calls) == 6:
            raise KeyboardInterrupt
        return run_step(*arguments)

    monkeypatch.setattr(loop, "SAVE_INTERVAL_S", 0)
    monkeypatch.setattr(loop, "_run_step", interrupt_sixth_step)
    assert permway(*command).exit_code != 0
    assert list((tmp_path / "out").glob("*/*.onnx")) == [uninterrupted]
    assert permway(*command).path.read_bytes() == uninterrupted.read_bytes()
    assert len(step_calls) == 8 + 1


@pytest.mark.skipif(os.name != "posix", reason="kills by signal")
def test_run_killed_while_saving_resumes_from_the_previous_state(permway, tmp_path, dataset, monkeypatch):
    command = ("train", dataset, "-o", tmp_path / "out", "--epochs", 2, *TINY_NETWORK)
    program = """
import os, sys
from permway.cli.main import main
from permway.training import loop, pipeline
loop.MAX_BATCH_SIZE, loop.PIXELS_PER_STEP["cpu"], loop.SAVE_INTERVAL_S, pipeline.MIN_STAGE_TIME_S = 4, 50_000, 0, 600
saves = []
def kill_on_fourth_save(event, details):
    if event == "os.rename" and str(details[1]).endswith("state.pt"):
        saves.append(details)
        if len(saves) == 4:
            os.kill(os.getpid(), 9)
sys.addaudithook(kill_on_fourth_save)
main()
"""
    assert subprocess.run([sys.executable, "-c", program, *map(str, command)]).returncode == -9
    assert not list((tmp_path / "out").glob("*/*.onnx"))
    step_calls, run_step = [], loop._run_step
    monkeypatch.setattr(loop, "_run_step", lambda *arguments: (step_calls.append(None), run_step(*arguments))[1])
    model = permway(*command).path
    assert len(step_calls) == 8 - 3
    assert list((tmp_path / "out").iterdir()) == [model.parent]
    assert "8 steps" in Detector(model).metadata["training"]


def test_training_splits_the_dataset_and_meets_the_time_limit(permway, tmp_path, monkeypatch):
    ticks = count()
    clock = SimpleNamespace(monotonic=lambda: next(ticks), perf_counter=time.perf_counter)  # one second per call
    for module in (loop, pipeline, train):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr("permway.cli.console.LOG_INTERVAL_S", 0)
    result = permway(
        "train", write_shapes_dataset(tmp_path / "unsplit", {"": 20}), "-o", tmp_path, "--minutes", 0.5, *TINY_NETWORK
    )
    assert Detector(result.path).metadata["trained_on"].startswith("unsplit: 14 photos")
    assert "Training: 100%" in result.stderr
    assert 18 < next(ticks) <= 30


@pytest.mark.parametrize(
    ("arch", "options", "size"), [("yolov8", ("--size", 150), 160), ("ssd", TINY_NETWORK, 300)], ids=["yolov8", "ssd"]
)
def test_the_papers_architectures_train_and_export(permway, tmp_path, arch, options, size):
    dataset = write_shapes_dataset(tmp_path / "shapes", {"train": 3, "val": 1})
    result = permway("train", dataset, "-o", tmp_path, "--epochs", 1, "--arch", arch, *options)
    assert result.stdout.startswith("Trained for")
    detector = Detector(result.path)
    assert (result.path.name, detector.classes, detector.card.width) == (f"{arch}.onnx", ("post", "sign"), size)
    assert len(detector.detect(np.zeros((96, 128, 3), np.uint8), confidence=0))


@pytest.mark.parametrize(
    ("name", "last_frozen"),
    [("test_resnet", "layer1."), ("test_convnext", "stages_0."), ("tf_efficientnetv2_b0", "blocks.1.")],
)
def test_a_backbone_gives_three_strides_and_freezes_the_layers_before_them(name, last_frozen):
    backbone = Backbone(name, pretrained=False)
    backbone.freeze_first_stages()
    assert [64 // each.shape[-1] for each in backbone.train()(torch.rand(2, 3, 64, 64))] == [8, 16, 32]
    names, is_trained = zip(*((key, each.requires_grad) for key, each in backbone.body.named_parameters()), strict=True)
    first_index = is_trained.index(True)
    assert all(is_trained[first_index:])
    assert names[first_index - 1].startswith(last_frozen) and not names[first_index].startswith(last_frozen)


def test_exported_ssd_matches_torchvisions_top_detection(tmp_path):
    torch.manual_seed(0)
    network = Ssd("test_resnet", class_count=2, pretrained=False).eval()
    image = np.random.default_rng(0).integers(0, 255, (300, 300, 3), np.uint8)
    with torch.no_grad():
        expected = network.core([torch.from_numpy(image[..., ::-1].copy()).permute(2, 0, 1) / 255])[0]
    write_model(to_onnx(network, 300), {"names": ["post", "sign"]}, tmp_path / "ssd.onnx")
    actual = Detector(tmp_path / "ssd.onnx", full_precision=True).detect(image, confidence=0.01)
    assert actual.xyxy[0] == pytest.approx(expected["boxes"][0].numpy(), abs=0.01)
    assert actual.scores[0] == pytest.approx(expected["scores"][0].item(), abs=1e-4)
    assert actual.labels[0] == ["post", "sign"][expected["labels"][0] - 1]


def test_yolov8_loads_a_pickled_ultralytics_model(tmp_path):
    from permway.training.yolov8 import Yolov8

    reference, network = Yolov8("yolov8n", class_count=80).core.half(), Yolov8("yolov8n", class_count=2)
    torch.save({"epoch": -1, "model": reference, "ema": None, "train_args": {"imgsz": 640}}, tmp_path / "yolov8n.pt")
    load_matching_weights(network, read_checkpoint(tmp_path / "yolov8n.pt").weights, tmp_path / "yolov8n.pt")
    assert torch.equal(network.core.model[5].conv.weight, reference.model[5].conv.weight.float())


def test_corrupt_photo_raises_input_error_after_importing_ultralytics(tmp_path):
    import_module("permway.training.yolov8")
    (tmp_path / "photo.jpg").write_text("no photo")
    with pytest.raises(InputError, match="damaged"):
        read_header(tmp_path / "photo.jpg")


def test_weights_file_runs_no_code(permway, tmp_path, dataset):
    class DirectoryCreator:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "created"),)

    torch.save({"model": DirectoryCreator()}, tmp_path / "code.pt")
    assert "code.pt" in permway("train", dataset, "-o", tmp_path, "--weights", tmp_path / "code.pt").error_message
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--arch", "rcnn"), "'default', 'yolov8', 'ssd'"),
        (("--minutes", 0), "above 0"),
        (("--arch", "ssd", "--size", 640), "300 pixels"),
        (("--backbone", "no_such_net"), "cannot load this backbone"),
        (("--weights", "missing.pt"), "no such file"),
        (("--weights", __file__), "not a weights file"),
        (("--device", "cuda"), "no CUDA device"),
    ],
)
def test_invalid_settings_give_a_one_line_error(permway, tmp_path, dataset, options, expected_message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert expected_message in permway("train", dataset, "-o", tmp_path, *options).error_message


@pytest.mark.parametrize(
    ("library", "arch", "extra"), [("torch", "default", "train"), ("ultralytics", "yolov8", "yolo")]
)
def test_a_missing_library_names_the_extra_to_install(permway, dataset, monkeypatch, library, arch, extra):
    monkeypatch.setitem(sys.modules, library, None)
    assert f"pip install '.[{extra}]'" in permway("train", dataset, "--arch", arch).error_message


def test_train_detector_is_cancelled_resumes_and_prints_nothing(tmp_path, dataset, monkeypatch, capsys):
    def cancel_training(progress):
        if progress.stage == "Training" and progress.fraction > 0.4:
            raise CancelledError

    monkeypatch.setattr(loop, "SAVE_INTERVAL_S", 0)
    options = {"out": str(tmp_path / "out"), "epochs": 1, "backbone": "test_resnet", "from_scratch": True}
    with pytest.raises(CancelledError):
        train.train_detector(str(dataset), progress=cancel_training, **options)
    events = []
    torch.manual_seed(7)
    result = train.train_detector(str(dataset), progress=events.append, **options)
    assert [event.fraction for event in events if event.stage == "Training"] == [0.75, 1]
    assert torch.initial_seed() == 7
    assert (result.epochs, list(result.validation)) == (1, ["all", "post", "sign"])
    assert Detector(result.model_path).card.confidence == result.confidence
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    "options", [{"arch": "rcnn"}, {"epochs": 0}, {"size": 64}, {"backbone": "no_such_net"}, {"weights": "missing.pt"}]
)
def test_input_errors_name_the_parameter(tmp_path, dataset, options):
    with pytest.raises(InputError) as error_info:
        train.train_detector(dataset, tmp_path, **options)
    assert error_info.value.parameter in options


def test_importing_train_detector_does_not_import_pytorch():
    script = "import sys, permway.training.train; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
