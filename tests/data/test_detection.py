import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_factory import draw_scene, write_color_model, write_constant_model

from permway.detection import engines, zoom
from permway.detection.boxes import Boxes, apply_nms
from permway.detection.model import MAX_BOXES, Detector
from permway.detection.photos import DetectorConfig, detect_in_photo
from permway.environment import TELEMETRY_OPT_OUTS
from permway.errors import InputError


def index_by_class(boxes):
    return dict(zip(boxes.labels.tolist(), boxes.xyxy.tolist(), strict=True))


@pytest.mark.parametrize("head", ["anchors", "rows"])
@pytest.mark.parametrize("shape", ["N,3,H,W", "1,3,320,320", "2,3,256,384"])
@pytest.mark.parametrize("size", [(640, 410), (333, 500)])
def test_boxes_are_in_image_coordinates(tmp_path, head, shape, size):
    detector = Detector(write_color_model(tmp_path / "m.onnx", head, shape))
    detections = index_by_class(
        detector.detect(draw_scene(*size, mast=(100, 60, 140, 300), weight=(200, 200, 260, 240)))
    )
    assert detections == {
        "mast": pytest.approx([100, 60, 140, 300], abs=2),
        "weight": pytest.approx([200, 200, 260, 240], abs=2),
    }
    assert not len(detector.detect(draw_scene(*size)))


def test_oriented_boxes_become_axis_aligned_bounds(tmp_path):
    model = write_constant_model(tmp_path / "m.onnx", [[160], [160], [100], [20], [0.9], [0], [np.pi / 2]], task="obb")
    assert index_by_class(Detector(model).detect(draw_scene(320, 320))) == {
        "mast": pytest.approx([150, 110, 170, 210], abs=0.1)
    }


def test_nms_keeps_the_highest_score_of_each_class():
    boxes = Boxes.from_arrays([[-9, -9, 10, 10]] * 3 + [[50, 50, 60, 60]], ["a", "a", "b", "a"], [0.5, 0.9, 0.4, 0.3])
    assert apply_nms(boxes, 0.5).scores.tolist() == pytest.approx([0.9, 0.4, 0.3])


@pytest.mark.parametrize("confidence", [0.7, 0.35])
def test_box_voting_is_independent_of_the_threshold(tmp_path, confidence):
    anchors = [
        (100, 100, 80, 80, 0.9, 0),
        (105, 100, 80, 80, 0.6, 0),
        (95, 95, 80, 80, 0.4, 0),
        (96, 96, 80, 80, 0, 0.8),
    ]
    detector = Detector(write_constant_model(tmp_path / "m.onnx", np.transpose(anchors), box_voting=True))
    detections = index_by_class(detector.detect(draw_scene(320, 320), confidence))
    assert detections == {"mast": pytest.approx([62, 60, 142, 140], abs=0.05), "weight": [56, 56, 136, 136]}


def test_boxes_that_voting_moves_together_are_merged(tmp_path):
    anchors = [(100, 100, 80, 80, 0.9, 0), (130, 100, 80, 80, 0.8, 0), (115, 100, 80, 80, 0.7, 0)]
    detector = Detector(write_constant_model(tmp_path / "m.onnx", np.transpose(anchors), box_voting=True, max_iou=0.5))
    assert detector.detect(draw_scene(320, 320), 0.5).scores.tolist() == pytest.approx([0.9])


def test_reaching_the_box_limit_adds_a_notice(tmp_path):
    cv2.imwrite(photo := tmp_path / "p.png", draw_scene(320, 320))
    grid = np.array([(x, y, 4, 4, 0.9, 0) for x in range(4, 320, 8) for y in range(4, 320, 8)])
    result = detect_in_photo(photo, DetectorConfig(write_constant_model(tmp_path / "many.onnx", grid.T)))
    assert len(result.boxes) == MAX_BOXES
    assert "limit of 1000 boxes" in result.notices[0]

    rows = [(x, 10, x + 4, 20, 0.9, 0) for x in range(300)]
    result = detect_in_photo(photo, DetectorConfig(write_constant_model(tmp_path / "full.onnx", rows)))
    assert "limit of 300 boxes" in result.notices[0]
    rows[-1] = (0,) * 6
    assert not detect_in_photo(photo, DetectorConfig(write_constant_model(tmp_path / "not_full.onnx", rows))).notices


def test_zoom_pass_detects_a_part_that_the_overview_misses(tmp_path):
    mast, weight = (3000, 1200, 3100, 1800), (3128, 1512, 3136, 1520)
    cv2.imwrite(photo := tmp_path / "p.jpg", draw_scene(5120, 3200, mast, weight))
    default_model, zoom_model = (
        write_color_model(tmp_path / "a.onnx"),
        write_color_model(tmp_path / "b.onnx", closer_look=True),
    )

    overview = detect_in_photo(photo, DetectorConfig(default_model))
    assert index_by_class(overview.boxes) == {"mast": pytest.approx(mast, abs=16)}
    assert overview.image.shape == (400, 640, 3)
    for config in (
        DetectorConfig(default_model, closer_look=True),
        pickle.loads(pickle.dumps(DetectorConfig(zoom_model))),
    ):
        boxes = detect_in_photo(photo, config).boxes
        assert len(boxes) == 2
        assert index_by_class(boxes) == {"mast": pytest.approx(mast, abs=4), "weight": pytest.approx(weight, abs=4)}


@given(st.lists(st.tuples(*[st.integers(0, 8000)] * 2, *[st.integers(5, 3000)] * 2), max_size=40), st.booleans())
def test_windows_contain_their_boxes_within_the_pixel_budget(rectangles, is_fixed):
    geometry = zoom.ZoomGeometry((11664, 8750), (1280, 1280), is_fixed)
    corners = [(left, top, left + width, top + height) for left, top, width, height in rectangles]
    boxes = Boxes.from_arrays(corners, ["mast"] * len(corners)).clip(*geometry.photo_size)
    windows, skipped = zoom.plan_windows(boxes, geometry)
    assert sum(map(geometry.count_input_pixels, windows)) <= 11664 * 8750 / 10
    assert all(max(window.input_size) <= 1280 for window in windows)
    is_covered = [any(window.contains_box(xyxy) for window in windows) for xyxy in boxes.xyxy]
    assert is_covered.count(False) <= len(skipped)


def test_only_boxes_truncated_by_an_inner_window_edge_are_dropped():
    boxes = Boxes.from_arrays([[0, 10, 50, 50], [450, 10, 500, 50]], ["at the photo's edge", "at the window's"])
    kept = zoom.drop_truncated_boxes(zoom.Window(0, 0, 500, 500, 1), boxes, zoom.ZoomGeometry((4000, 3000), (640, 640)))
    assert kept.labels.tolist() == ["at the photo's edge"]


def test_detector_is_thread_safe(tmp_path):
    detector = Detector(write_color_model(tmp_path / "m.onnx"))
    with ThreadPoolExecutor(8) as executor:
        detections = executor.map(
            lambda x: detector.detect(draw_scene(320, 64 + x % 3 * 32, (x, 5, x + 9, 50))), range(60)
        )
    assert [boxes.xyxy.tolist() for boxes in detections] == [[[x, 5, x + 9, 50]] for x in range(60)]


@pytest.mark.parametrize("shape", ["N,3,H,W", "4,3,320,320"])
def test_cuda_batches_give_each_thread_its_own_boxes(tmp_path, monkeypatch, shape):
    """ONNX Runtime's CPU provider substitutes for CUDA."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    monkeypatch.setattr(engines, "_create_cuda_session", onnxruntime.InferenceSession)
    detector = Detector(write_color_model(tmp_path / "m.onnx", shape=shape), "cuda")
    with ThreadPoolExecutor(8) as executor:
        detections = executor.map(
            lambda x: detector.detect(draw_scene(320, 64 + x % 2 * 32, (x, 5, x + 9, 50))), range(40)
        )
    assert [boxes.xyxy.tolist() for boxes in detections] == [[[x, 5, x + 9, 50]] for x in range(40)]


@pytest.mark.parametrize(
    ("write_model", "expected_message"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.write_bytes(b""), "m.onnx"),
        (lambda path: path.write_text("mast\nweight\n"), "not an ONNX model"),
        (lambda path: path.write_bytes(write_color_model(path).read_bytes()[:300]), "not an ONNX model"),
        (lambda path: write_color_model(path, names=None), "does not name its classes"),
        (lambda path: write_color_model(path, names="dict(a=1)"), "metadata are invalid"),
        (lambda path: write_color_model(path, names=["a", "b", "c"]), "not that of a detector of 3 classes"),
        (lambda path: write_color_model(path, imgsz=[90_000, 90_000]), "exceeds the limit"),
        (lambda path: write_constant_model(path, [0.2, 0.8], task="classify"), "a classify model"),
        (lambda path: write_constant_model(path, [0.2, 0.8]), "not that of a detector"),
        (lambda path: write_constant_model(path, np.full((100, 6), 0.3), names=["YOLOv5"]), "YOLOv8 or later"),
    ],
)
def test_invalid_model_raises_a_one_line_error(tmp_path, write_model, expected_message):
    write_model(tmp_path / "m.onnx")
    with pytest.raises(InputError, match=expected_message) as error_info:
        Detector(tmp_path / "m.onnx")
    assert "\n" not in str(error_info.value)
    assert error_info.value.path == tmp_path / "m.onnx"


@pytest.mark.parametrize("location", ["beside", "../outside", "absolute", "deeper/../../outside"])
def test_external_weights_are_read_only_from_the_model_directory(tmp_path, location):
    (tmp_path / "model/deeper").mkdir(parents=True)
    path = write_constant_model(tmp_path / "model/m.onnx", [[10, 10, 20, 20, 0.9, 0]] * 2)
    model = onnx.load(path)
    weights = model.graph.initializer[0]
    for target in ("model/beside", "outside"):
        (tmp_path / target).write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, location.replace("absolute", str(tmp_path / "outside")))
    weights.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    if location == "beside":
        assert len(Detector(path).detect(draw_scene(320, 320))) == 2
    else:
        with pytest.raises(InputError, match="not beside it"):
            Detector(path)


def test_detection_opens_no_socket_and_leaves_the_home_directory_empty(tmp_path):
    (home := tmp_path / "home").mkdir()
    program = """if True:
        import os, sys
        sys.addaudithook(lambda event, _: event.startswith(("socket.", "subprocess.", "os.fork")) and os._exit(9))
        import numpy
        from permway.detection.model import Detector
        Detector(sys.argv[1]).detect(numpy.zeros((9, 9, 3), "uint8"))
        print("torch" in sys.modules)
    """
    command = [sys.executable, "-c", program, write_color_model(tmp_path / "m.onnx")]
    inherited = {name: value for name, value in os.environ.items() if name not in (*TELEMETRY_OPT_OUTS, "CI")}
    result = subprocess.run(command, capture_output=True, text=True, env=inherited | {"HOME": str(home)}, check=True)
    assert result.stdout == "False\n"
    assert not list(home.iterdir())
