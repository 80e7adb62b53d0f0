"""Inference engines: OpenVINO on a CPU, ONNX Runtime on CUDA. Both are thread-safe.

An engine maps a (height, width, 3) RGB image to the network's first output, without the batch axis.
"""

import re
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import LifoQueue
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from permway.environment import disable_telemetry
from permway.errors import InputError, attach_parameter
from permway.files.images import ImageArray
from permway.limits import MAX_MODEL_BYTES, require_file
from permway.survey.runner import CPU_COUNT

with disable_telemetry():  # importing OpenVINO sends a usage event
    import openvino as ov
    from openvino import opset13
    from openvino.frontend import FrontEndManager
    from openvino.preprocess import PrePostProcessor

Network = Any  # an openvino.Model
NetworkOutput = NDArray[np.float32]

_MAX_CONCURRENT_PIXELS = 10_000_000  # a small detector needs about 100 bytes per input pixel
_CUDA_BATCH_SIZE = 16
_FRONT_ENDS = FrontEndManager()  # Networks use its code, so it has to outlive them.


@attach_parameter("model")
def read_network(path: Path) -> Network:
    """Read `path` as ONNX, whatever its suffix. OpenVINO reads external data only from the model's directory."""
    require_file(path, MAX_MODEL_BYTES)
    if path.suffix.lower() in (".pt", ".pth", ".ckpt"):
        raise InputError(
            "this is a PyTorch file, but an ONNX model is required. "
            "Give the .onnx that training wrote, or run `yolo export format=onnx dynamic=True`.",
            path=path,
        )
    try:
        with _convert_allocation_errors():
            front_end = _FRONT_ENDS.load_by_framework("onnx")
            network = front_end.convert(front_end.load(str(path.absolute())))
    except MemoryError:
        raise
    except Exception as error:  # OpenVINO's failures have no common base class.
        if "external" in str(error).lower():
            raise InputError("its weights are in a file that is not beside it. Copy that too.", path=path) from error
        raise InputError("not an ONNX model, or a corrupt one. Give a detector's .onnx file.", path=path) from error
    _preserve_gathered_slices(network)
    return network


def _preserve_gathered_slices(network: Network) -> None:
    """Put an identity between each Slice and GatherElements, as YOLO26's OBB and segment heads have them.

    OpenVINO's optimizer would drop the Slice, and then reject the data for being wider than the indices.
    """
    for node in network.get_ops():
        if node.get_type_name() == "GatherElements":
            data = node.input_value(0)
            if data.get_node().get_type_name() == "Slice":
                node.input(0).replace_source_output(opset13.maximum(data, data).output(0))


@contextmanager
def _convert_allocation_errors() -> Iterator[None]:
    """OpenVINO reports a failed allocation as a RuntimeError, like a fault of the model."""
    try:
        yield
    except RuntimeError as error:
        if re.search(r"bad.alloc|(failed to|could not|cannot|can't) allocate|out of memory", str(error), re.IGNORECASE):
            raise MemoryError from error
        raise


def get_metadata(network: Network) -> dict[str, str]:
    if not network.has_rt_info("framework"):
        return {}
    return {key: value.astype(str) for key, value in network.get_rt_info()["framework"].items()}


def has_bfloat16() -> bool:
    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class CpuEngine:
    """Runs several images at once, each on one core. That is fastest, and outputs do not depend on the core count."""

    @_convert_allocation_errors()
    def __init__(self, network: Network, input_pixels: int, full_precision: bool) -> None:
        preprocessor = PrePostProcessor(network)
        preprocessor.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        preprocessor.input().model().set_layout(ov.Layout("NCHW"))
        preprocessor.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0)
        stream_count = max(1, min(CPU_COUNT, _MAX_CONCURRENT_PIXELS // input_pixels))
        properties = {
            "INFERENCE_PRECISION_HINT": "bf16" if has_bfloat16() and not full_precision else "f32",
            "NUM_STREAMS": stream_count,
            "INFERENCE_NUM_THREADS": stream_count,
            "ENABLE_CPU_PINNING": False,
        }
        self._batch_size = _get_fixed_batch_size(network) or 1
        compiled = ov.Core().compile_model(preprocessor.build(), "CPU", properties)
        self._idle_requests: LifoQueue[Any] = LifoQueue()
        for _ in range(stream_count):
            self._idle_requests.put(compiled.create_infer_request())

    @_convert_allocation_errors()
    def __call__(self, rgb: ImageArray) -> NetworkOutput:
        batch = rgb[None] if self._batch_size == 1 else np.stack([rgb] * self._batch_size)
        request = self._idle_requests.get()
        try:
            return np.array(request.infer(batch, share_inputs=True, share_outputs=True)[0][0], np.float32)
        finally:
            self._idle_requests.put(request)


class CudaEngine:
    """Batches the images of one size that arrive while the GPU is busy."""

    def __init__(self, network: Network, path: Path, max_batch_size: int | None = None) -> None:
        self._session = _create_cuda_session(path)
        self._input = self._session.get_inputs()[0]
        self._dtype = np.float16 if "float16" in self._input.type else np.float32
        self._batch_size = _get_fixed_batch_size(network)
        self._max_batch_size = self._batch_size or min(max_batch_size or _CUDA_BATCH_SIZE, _CUDA_BATCH_SIZE)
        self._pending: list[tuple[NDArray[Any], Future[NetworkOutput]]] = []
        self._device_lock, self._pending_lock = Lock(), Lock()

    def __call__(self, rgb: ImageArray) -> NetworkOutput:
        future: Future[NetworkOutput] = Future()
        tensor = (rgb.transpose(2, 0, 1) / np.float32(255)).astype(self._dtype, order="C")
        with self._pending_lock:
            self._pending.append((tensor, future))
        with self._device_lock:
            while not future.done():
                self._run_batch()
        return future.result()

    def _run_batch(self) -> None:
        with self._pending_lock:
            shape = self._pending[0][0].shape
            same_shape = {future: tensor for tensor, future in self._pending if tensor.shape == shape}
            futures = list(same_shape)[: self._max_batch_size]
            self._pending = [(tensor, future) for tensor, future in self._pending if future not in futures]
        batch = [same_shape[future] for future in futures]
        batch += batch[:1] * ((self._batch_size or 0) - len(batch))
        try:
            outputs = self._session.run(None, {self._input.name: np.stack(batch)})[0]
        except Exception as error:  # Each waiting thread raises it.
            for future in futures:
                future.set_exception(error)
        else:
            for future, output in zip(futures, outputs, strict=False):
                future.set_result(output.astype(np.float32))


def _create_cuda_session(path: Path) -> Any:
    with suppress(ImportError), disable_telemetry():
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            onnxruntime.preload_dlls()
            session = onnxruntime.InferenceSession(str(path), providers=["CUDAExecutionProvider"])
            if "CUDAExecutionProvider" in session.get_providers():  # It falls back to the CPU silently.
                return session
    raise InputError(
        "--device cuda: found no CUDA device to use. Run pip install '.[cuda]' in the clone, or use the CPU.",
        parameter="device",
    )


def _get_fixed_batch_size(network: Network) -> int | None:
    batch = network.input().partial_shape[0]
    return batch.get_length() if batch.is_static else None
