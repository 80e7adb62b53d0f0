"""The whole method, with the real SAM2. The simulator's own labels replace a trained detector's boxes."""

import csv
import shutil
import sys
from contextlib import suppress

import cv2
import numpy as np
import onnx
import pytest
from memoization import memoize_function

from permway import InputError, survey_ballast
from permway.ballast.recording import open_recording
from permway.ballast.scoring import read_ground_truth
from permway.ballast.yolo_sam2 import inference
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.datasets import read_dataset, read_labels
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track
from permway.detection.boxes import Boxes, compute_iou
from permway.detection.model import Detector

BAY_CONDITIONS = ["full", "low", "full", "edge-gap", "water", "one-side"]
EXPECTED_VERDICTS = ["sufficient", "insufficient", "sufficient", "insufficient", "unknown", "insufficient"]


@pytest.fixture(scope="module", autouse=True)
def memoized_sam2():
    with pytest.MonkeyPatch.context() as monkeypatch:
        memoize_function(monkeypatch, "permway.training.sam2.Sam2.segment", is_method=True)
        yield


@pytest.fixture(scope="module")
def track(tmp_path_factory):
    track_spec = TrackSpec(seed=3, bay_count=len(BAY_CONDITIONS), bay_conditions=dict(enumerate(BAY_CONDITIONS)))
    return simulate_track(
        tmp_path_factory.mktemp("track"), track_spec, RecordingSpec(yaw_deg=8, step_m=0.3, width_px=424)
    )


def read_labelled_photos(track):
    return read_labels(track / "labels", sorted(track.glob("color/*"))).photos


def write_zero_output_model(path, classes=("sufficient", "insufficient")):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        zero_output (float[1,3,32,32] images) => (float[1,6,512] output0) <int64[3] shape = {1, 6, 512}> {
            zeros = Sub(images, images)
            output0 = Reshape(zeros, shape)
        }""")
    onnx.helper.set_model_props(model, {"names": str(dict(enumerate(classes))), "imgsz": "[32, 32]"})
    onnx.save(model, path)
    return path


@pytest.fixture
def model(track, tmp_path, monkeypatch):
    """Detects every labelled bay as sufficient, so only depth can make a verdict insufficient."""
    xyxy_by_image = {cv2.imread(str(photo.path)).tobytes(): photo.boxes.xyxy for photo in read_labelled_photos(track)}

    def detect_labelled_boxes(_, image, confidence):
        xyxy = xyxy_by_image.get(image.tobytes(), [])
        return Boxes.from_arrays(xyxy, ["sufficient"] * len(xyxy))

    monkeypatch.setattr(Detector, "detect", detect_labelled_boxes)
    return write_zero_output_model(tmp_path / "bays.onnx")


@pytest.fixture
def stills(track, tmp_path):
    for stream in ("color", "depth"):
        (tmp_path / "stills" / stream).mkdir(parents=True)
    for name, number in (("Yard 2", 0), ("by-the-bridge", 2)):
        shutil.copy(track / f"color/{number:06}.jpg", tmp_path / f"stills/color/{name}.JPG")
        shutil.copy(track / f"depth/{number:06}.png", tmp_path / f"stills/depth/{name}_Depth.png")
    return tmp_path / "stills"


def write_rules(directory, text):
    (directory / "rules.toml").write_text(f"[yolo_sam2]\n{text}\n")
    return directory / "rules.toml"


def get_verdicts_at_true_bays(track, rows):
    ground_truth = csv.DictReader((track / "truth.csv").read_text().splitlines())
    nearest = (
        min(rows, key=lambda row: abs(float(row["position_m"]) - float(bay["position_m"]))) for bay in ground_truth
    )
    return [row["verdict"] for row in nearest]


def test_a_survey_finds_the_insufficient_bays_and_judge_keeps_its_votes(permway, track, model, tmp_path):
    options = "--model", model, "--rules", write_rules(tmp_path, 'boxes = "rotated"'), "--pictures"
    survey = permway("ballast", track, "--method", "yolo-sam2", *options, "-o", tmp_path / "out")
    assert get_verdicts_at_true_bays(track, survey.read_rows("bays.csv")) == EXPECTED_VERDICTS
    assert all("frames" in row["reason"] for row in survey.read_rows("bays.csv") if row["verdict"] == "insufficient")
    assert survey.read_rows("work_sites.csv")
    frames = survey.read_rows("frames.csv")
    assert len(frames) == sum(len(photo.boxes) for photo in read_labelled_photos(track))
    assert np.median([abs(float(row["angle_deg"])) for row in frames if row["whole"] == "true"]) == pytest.approx(
        8, abs=2
    )
    assert cv2.imread(str(survey.path / "stages/000003.jpg")).shape == (2 * 240, 3 * 424, 3)

    rejudged = permway("judge", survey.path, "--rules", write_rules(tmp_path, 'criteria = "CY"'))
    assert get_verdicts_at_true_bays(track, rejudged.read_rows("bays.csv")) == EXPECTED_VERDICTS
    assert rejudged.read_rows("frames.csv") == frames
    assert "survey the recording again" in rejudged.stderr


def test_yolo_only_uses_its_classes_and_needs_no_pytorch(permway, track, model, tmp_path, monkeypatch):
    inference._load_sam2.cache_clear()
    monkeypatch.setitem(sys.modules, "permway.training.sam2", None)
    command = "ballast", track, "--method", "yolo-sam2", "--model", model, "-o", tmp_path / "out"
    survey = permway(*command, "--rules", write_rules(tmp_path, 'criteria = "CY"'))
    assert get_verdicts_at_true_bays(track, survey.read_rows("bays.csv")) == [
        verdict.removeprefix("in") for verdict in EXPECTED_VERDICTS
    ]
    assert "pip install '.[train]'" in permway(*command).error_message


def test_a_model_with_no_detections_gives_only_unknown_bays(permway, track, tmp_path):
    model = write_zero_output_model(tmp_path / "zeros.onnx")
    survey = permway("ballast", track, "--method", "yolo-sam2", "--model", model, "-o", tmp_path / "out")
    assert {row["verdict"] for row in survey.read_rows("bays.csv")} == {"unknown"}
    assert "found no bay" in survey.stderr


def test_the_comparison_runs_each_network_once_per_frame(permway, track, model, tmp_path, monkeypatch):
    calls, segment = [], inference.InferencePipeline.segment_bays
    monkeypatch.setattr(
        inference.InferencePipeline, "segment_bays", lambda *arguments: calls.append(1) or segment(*arguments)
    )
    result = permway("compare", track, "--model", model, "-o", tmp_path / "out")
    table = {row["method"]: row for row in result.read_rows("comparison.csv")}
    assert len(calls) == len(open_recording(track))
    assert list(table) == [*(variant.variant for variant in Parameters().list_paper_variants()), "Depth method"]
    assert all(method in result.stdout for method in table)
    assert table["YOLO Only"]["bay_recall"] == table["YOLO Only"]["box_recall"] == "0.0"
    assert table["CD-YOLO-SAM2-RBB-C1-CY"]["bay_recall"] == "0.667"  # only C2 sees an edge gap
    for method in Parameters().variant, "Depth method":
        assert table[method]["bay_f1"] == "1.0"
        assert float(table[method]["box_recall"]) > 0.85
    assert (
        get_verdicts_at_true_bays(track, result.read_rows(f"1-{track.name}/CD-YOLO-SAM2-RBB-C1-C2.csv"))
        == EXPECTED_VERDICTS
    )


def test_stills_are_compared_by_their_boxes_alone(permway, track, stills, model, tmp_path):
    command = "compare", stills, "--stills", "--model", model, "-o", tmp_path / "out"
    assert "nothing to score against" in permway(*command).error_message
    (stills / "labels").mkdir()
    shutil.copy(track / "labels/000002.txt", stills / "labels/by-the-bridge.txt")
    shutil.copy(track / "classes.txt", stills)
    table = permway(*command).read_rows("comparison.csv")
    assert [(row["box_recall"], row["bay_f1"]) for row in table] == [("0.0", ""), *[("1.0", "")] * 6]


def test_stills_of_any_name_are_judged_and_unreadable_ones_are_listed(permway, stills, model, tmp_path):
    (stills / "color/truncated.jpg").write_bytes(b"\xff\xd8")
    shutil.copy(stills / "depth/Yard 2_Depth.png", stills / "depth/truncated.png")
    shutil.copy(stills / "depth/Yard 2_Depth.png", stills / "depth/unmatched.png")
    shutil.copy(stills / "color/Yard 2.JPG", stills / "color/unpaired.jpg")
    result = permway("stills", stills, "--model", model, "--pictures", "-o", tmp_path / "out")
    rows = result.read_rows("frames.csv")
    verdicts = {row["frame"]: row["verdict"] for row in rows if row["whole"] == "true"}
    assert verdicts == {"Yard 2.JPG": "sufficient", "by-the-bridge.JPG": "insufficient", "unpaired.jpg": "unknown"}
    assert {row["subject"] for row in result.read_rows("notices.csv")} == {
        "truncated.jpg",
        "unmatched.png",
        "unpaired.jpg",
    }
    assert (result.path / "stages/Yard 2.jpg").exists()


def test_mutated_stills_and_ground_truth_are_read_or_rejected(permway, track, stills, model, tmp_path):
    yolo_only_options = "--model", model, "--rules", write_rules(tmp_path, 'criteria = "CY"'), "-o", tmp_path / "out"
    shutil.copy(track / "camera_intrinsic.json", stills)
    ground_truth = shutil.copy(track / "truth.csv", tmp_path / "truth.csv")
    rng, exit_codes = np.random.default_rng(0), set()
    for path in [*sorted(stills.rglob("*.*")), ground_truth] * 8:
        original = path.read_bytes()
        damaged = np.frombuffer(original, np.uint8).copy()
        damaged[rng.integers(min(len(original), 200), size=3)] = rng.integers(256, size=3)
        path.write_bytes(damaged.tobytes()[: rng.choice([len(original), rng.integers(len(original))])])
        if path == ground_truth:
            with suppress(InputError):
                assert {true_bay.verdict for true_bay in read_ground_truth(path)} <= set(EXPECTED_VERDICTS)
        else:
            exit_codes.add(permway("stills", stills, *yolo_only_options).exit_code)
        path.write_bytes(original)
    assert {0} <= exit_codes <= {0, 2}


def test_stills_in_another_depth_unit_are_rejected(permway, stills, model, tmp_path):
    for path in stills.glob("depth/*"):
        cv2.imwrite(str(path), cv2.imread(str(path), cv2.IMREAD_UNCHANGED) * 10)
    assert "millimetres" in permway("stills", stills, "--model", model, "-o", tmp_path / "out").error_message


def test_crop_prompting_passes_sam2_only_each_crop(track, model, monkeypatch):
    from permway.training.sam2 import Sam2

    input_sizes, segment = [], Sam2.segment
    monkeypatch.setattr(
        Sam2, "segment", lambda *arguments: input_sizes.append(arguments[1].shape[1::-1]) or segment(*arguments)
    )
    photo = read_labelled_photos(track)[1]
    masks = inference.InferencePipeline(model, Parameters(prompting="crop")).segment_bays(
        cv2.imread(str(photo.path)), photo.boxes
    )
    assert np.allclose(input_sizes, photo.boxes.sizes, atol=1)
    for mask, centre in zip(masks, photo.boxes.centres, strict=True):
        assert np.argwhere(mask).mean(axis=0)[::-1] == pytest.approx(centre, abs=25)


def test_unsuitable_models_are_rejected(permway, stills, tmp_path):
    command = (
        "stills",
        stills,
        "-o",
        tmp_path / "out",
        "--model",
        write_zero_output_model(tmp_path / "m.onnx", ("mast", "weight")),
    )
    assert "mast, weight" in permway(*command, "--rules", write_rules(tmp_path, 'criteria = "CY"')).error_message
    assert "SAM2" in permway(*command, "--rules", write_rules(tmp_path, f"sam2 = '{stills}'")).error_message


def test_exported_labels_match_the_ground_truth(permway, tmp_path):
    track = simulate_track(
        tmp_path / "track",
        TrackSpec(seed=5, bay_count=16, bay_conditions={6: "equipment"}),
        RecordingSpec(yaw_deg=6, width_px=424),
    )
    survey = survey_ballast(track, tmp_path / "out").folder
    dataset = read_dataset(permway("labels", survey, track, "-o", tmp_path / "out").path)
    ground_truth = {photo.path.stem: photo.boxes for photo in read_labelled_photos(track)}
    is_matched = []
    for photo in dataset.photos:
        true_boxes = ground_truth[photo.path.stem[-6:]]
        matches = (compute_iou(true_boxes.xyxy, photo.boxes.xyxy) > 0.6) & (
            true_boxes.labels[:, None] == photo.boxes.labels
        )
        is_matched += [*matches.any(axis=0), *matches.any(axis=1)]
    assert len(is_matched) > 60
    assert np.mean(is_matched) > 0.93
    numbers = {split: [int(photo.path.stem[-6:]) for photo in dataset.get_split(split)] for split in ("train", "val")}
    assert min(numbers["val"]) - max(numbers["train"]) >= 4  # a frame shows about five steps of track
    assert not {14, 15, 16} & set(numbers["train"])  # the equipment, which has no verdict

    for path in track.glob("*/000000.*"):
        path.unlink()
    assert "not those of" in permway("labels", survey, track, "-o", tmp_path / "out").error_message
