"""`permway evaluate`, with model files that return constant boxes."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from model_factory import write_constant_model
from playwright.sync_api import sync_playwright

from permway import InputError
from permway.training.evaluation import evaluate_models

SIGNAL = "signal <b>"
# Each photo has a mast at (32, 64), and those with even indices a signal at (96, 64).
MAST_ANCHOR = (32, 64, 16, 64, 0.9, 0)  # center x, center y, width, height, and a score per class
SIGNAL_ANCHOR = (96, 64, 16, 64, 0, 0.8)
LOW_SCORE_SIGNAL_ANCHOR = (96, 64, 16, 64, 0, 0.2)


def write_model(path, anchors, names=("mast", SIGNAL)):
    return write_constant_model(path, np.transpose(anchors), size_px=128, names=list(names), confidence=0.5)


@pytest.fixture
def dataset(tmp_path):
    rng = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        directory = tmp_path / "data" / split
        directory.mkdir(parents=True)
        for index in range(4):
            cv2.imwrite(str(directory / f"{split}{index}.jpg"), rng.integers(0, 255, (128, 128, 3), np.uint8))
            lines = ["0 0.25 0.5 0.125 0.5", "1 0.75 0.5 0.125 0.5"][: 2 - index % 2]
            (directory / f"{split}{index}.txt").write_text("\n".join(lines))
    (tmp_path / "data" / "classes.txt").write_text(f"mast\n{SIGNAL}\n")
    return tmp_path / "data"


@pytest.fixture
def high_confidence_model(tmp_path):
    return write_model(tmp_path / "high.onnx", [MAST_ANCHOR, SIGNAL_ANCHOR])


@pytest.fixture
def low_confidence_model(tmp_path):
    return write_model(tmp_path / "low.onnx", [MAST_ANCHOR, LOW_SCORE_SIGNAL_ANCHOR])


def test_json_has_each_model_split_and_class(permway, dataset, high_confidence_model, low_confidence_model):
    scores = json.loads(
        permway("evaluate", dataset, "--model", high_confidence_model, "--model", low_confidence_model, "--json").stdout
    )
    assert list(scores) == ["high.onnx", "low.onnx"]
    assert list(scores["high.onnx"]) == ["train", "val", "test"]
    test_scores = scores["high.onnx"]["test"]
    ap50 = (51 + 50 * 2 / 3) / 101  # true and false positives alternate
    assert test_scores["mast"] == {"precision": 1, "recall": 1, "ap50": 1}
    assert test_scores[SIGNAL] == pytest.approx({"precision": 0.5, "recall": 1, "ap50": ap50})
    assert test_scores["all"] == pytest.approx({"precision": 0.75, "recall": 1, "ap50": (1 + ap50) / 2})
    # Boxes below the model's threshold count towards AP50 alone.
    assert scores["low.onnx"]["test"][SIGNAL] == pytest.approx({"precision": 0, "recall": 0, "ap50": ap50})


def test_evaluate_needs_no_pytorch_and_scores_only_the_requested_split(dataset, high_confidence_model):
    script = "import sys; sys.modules.update(torch=None, onnx=None); from permway.cli.main import main; main()"
    arguments = ["evaluate", dataset, "--model", high_confidence_model, "--split", "Validation", "--json"]
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert list(json.loads(process.stdout)["high.onnx"]) == ["val"]


def test_page_shows_differences_curves_confusion_matrices_and_errors(
    permway, tmp_path, dataset, high_confidence_model, low_confidence_model
):
    result = permway(
        "evaluate", dataset, "--model", high_confidence_model, "--model", low_confidence_model, "-o", tmp_path / "out"
    )
    assert "high.onnx minus low.onnx" in result.stdout
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((result.path / "evaluation.html").as_uri())
        differences = page.locator(".scores").last.locator("tr").last.locator("th, td").all_inner_texts()
        assert differences[:4] == [SIGNAL, "0.500", "1.000", "0.000"]
        cells = page.locator(".confusion").first.locator("td[class]").all_inner_texts()
        assert cells == ["4", "", "", "", "2", "", "", "2", ""]
        assert page.locator("polyline").count() == 2 * 3 * 2
        captions = [text.splitlines()[0] for text in page.locator("figcaption").all_inner_texts()]
        assert captions == [f"Detected background as {SIGNAL} (0.80)"] * 2 + [f"Missed {SIGNAL} (0.20)"] * 2
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_models_with_one_file_name_are_both_scored(permway, tmp_path, dataset, high_confidence_model):
    same_name_model = write_model(
        tmp_path / "later" / high_confidence_model.name, [MAST_ANCHOR, LOW_SCORE_SIGNAL_ANCHOR]
    )
    scores = json.loads(
        permway("evaluate", dataset, "--model", high_confidence_model, "--model", same_name_model, "--json").stdout
    )
    assert [scores[str(model)]["val"]["all"]["recall"] for model in (high_confidence_model, same_name_model)] == [
        1,
        0.5,
    ]


def test_corrupt_photo_is_reported_and_skipped(permway, dataset, high_confidence_model):
    photo = dataset / "val" / "val1.jpg"
    photo.write_bytes(photo.read_bytes()[:2000])
    result = permway("evaluate", dataset, "--model", high_confidence_model, "--json")
    assert "val1.jpg" in result.stderr
    assert json.loads(result.stdout)["high.onnx"]["val"][SIGNAL]["precision"] == pytest.approx(2 / 3)


def test_invalid_input_gives_a_one_line_error(permway, tmp_path, dataset, high_confidence_model):
    other_model = write_model(tmp_path / "other_model.onnx", [MAST_ANCHOR, SIGNAL_ANCHOR], names=("cat", "dog"))
    assert "it detects cat, dog" in permway("evaluate", dataset, "--model", other_model).error_message
    assert "not an ONNX model" in permway("evaluate", dataset, "--model", dataset / "classes.txt").error_message
    assert (
        "no such split"
        in permway("evaluate", dataset, "--model", high_confidence_model, "--split", "dev").error_message
    )


def test_evaluate_models_returns_scores_and_prints_nothing(dataset, low_confidence_model, capsys):
    events = []
    result = evaluate_models(
        str(dataset), model=str(low_confidence_model), split="val", confidence=0.1, progress=events.append
    )
    assert result.scores["low.onnx"]["val"][SIGNAL].recall == 1
    assert result.directory is None
    assert (events[-1].stage, events[-1].fraction) == ("Scoring val", 1)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    "options", [{"model": []}, {"model": "missing.onnx"}, {"split": "dev"}, {"confidence": 2}, {"device": "tpu"}]
)
def test_input_errors_name_the_parameter(dataset, high_confidence_model, options):
    with pytest.raises(InputError) as error_info:
        evaluate_models(dataset, **{"model": high_confidence_model} | options)
    assert error_info.value.parameter in options
