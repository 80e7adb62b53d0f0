"""Minimal networks with the traits of Ultralytics' less common exports."""

import numpy as np
import onnx
import onnxruntime
import pytest
from model_factory import draw_scene, write_color_model, write_constant_model
from onnx import parser

from permway.detection import engines
from permway.detection.model import Detector

# As in YOLO26: the best 300 anchors, then GatherElements from a Slice of the channels.
END_TO_END_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
end_to_end (float[1,3,H,W] images) => (float[1,300,6] output0)
<int64[1] k = {300}, int64[3] flat = {1, -1, 1}, int64[3] wide = {1, 1, 6}, float zero = {0},
 int64[1] start = {0}, int64[1] stop = {6}, int64[1] last_axis = {2},
 float[1,1,8] row = {10, 10, 50, 50, 0.9, 1, 7, 7}> {
    pooled = MaxPool<kernel_shape=[12, 12], strides=[12, 12]>(images)
    anchors = Reshape(pooled, flat)
    best, order = TopK<axis=1>(anchors, k)
    zeros = Mul(anchors, zero)
    rows = Add(zeros, row)
    indices = Expand(order, wide)
    sliced = Slice(rows, start, stop, last_axis)
    output0 = GatherElements<axis=1>(sliced, indices)
}"""


@pytest.mark.parametrize("side_px", [96, 320])
def test_an_end_to_end_export_runs_on_a_window_of_any_size(tmp_path, side_px):
    model = parser.parse_model(END_TO_END_GRAPH)
    onnx.helper.set_model_props(model, {"names": "['mast', 'weight']", "end2end": "True"})
    onnx.save(model, tmp_path / "m.onnx")
    boxes = Detector(tmp_path / "m.onnx").detect(draw_scene(side_px, side_px), scale=1)
    assert set(boxes.labels) == {"weight"}


@pytest.mark.parametrize(("offset_px", "expected_count"), [(12, 2), (0.5, 1)])
def test_oriented_boxes_are_suppressed_by_their_own_overlap(tmp_path, offset_px, expected_count):
    rows = [[160 + shift, 160 - shift, 250, 10, score, 0, np.pi / 4] for shift, score in ((0, 0.9), (offset_px, 0.8))]
    model = write_constant_model(tmp_path / "m.onnx", np.transpose(rows), task="obb")
    assert len(Detector(model).detect(draw_scene(320, 320))) == expected_count


def test_a_gpu_batch_is_no_larger_than_an_export_with_nms_fills(tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "_create_cuda_session", onnxruntime.InferenceSession)
    engine = Detector(write_color_model(tmp_path / "m.onnx", "rows", args={"nms": True}, batch=2), "cuda")._engine
    futures = [engines.Future() for _ in range(5)]
    engine._pending = [(np.zeros((3, 32, 32), np.float32), future) for future in futures]
    engine._run_batch()
    assert [future.done() for future in futures] == [True, True, False, False, False]


def test_a_failed_allocation_is_not_blamed_on_the_model(tmp_path, monkeypatch):
    def fail_to_allocate(*arguments):
        raise RuntimeError("Exception from src/plugins/intel_cpu/src/cpu_memory.cpp: Failed to allocate 9 bytes")

    monkeypatch.setattr(engines.ov.Core, "compile_model", fail_to_allocate)
    with pytest.raises(MemoryError):
        Detector(write_color_model(tmp_path / "m.onnx"))
