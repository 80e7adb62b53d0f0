"""Using permway as a library changes no global state of the host program."""

import os
import struct
import subprocess
import sys

import pyproj
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers
from PIL import Image

from permway.environment import TELEMETRY_OPT_OUTS
from permway.files.images import read_header
from permway.geo import crs
from permway.training.hub import disable_hub_telemetry

# These dependencies set variables and warning filters of their own on import, so the baseline is taken after them.
IMPORT_EVERY_MODULE = """
import importlib, logging, os, pkgutil, warnings
import cv2, numpy, pyproj, threadpoolctl, timm, torch, torchvision
from PIL import Image
from transformers import Sam2Model

def get_state():
    return {
        "environment": dict(os.environ),
        "pillow": (Image.MAX_IMAGE_PIXELS, Image.open, [entry for entry in warnings.filters if "PIL" in str(entry)]),
        "opencv": (cv2.utils.logging.getLogLevel(), cv2.getNumThreads(), cv2.imread),
        "numpy": numpy.get_printoptions(),
        "torch": torch.save,
        "proj": pyproj.network.is_network_enabled(),
        "logging": (logging.root.handlers[:], logging.root.level, logging.getLogger("permway").handlers[:]),
    }

expected = get_state()
import permway
for module in pkgutil.walk_packages(permway.__path__, "permway."):
    if module.name != "permway.__main__":
        importlib.import_module(module.name)
assert get_state() == expected, [key for key, value in get_state().items() if value != expected[key]]
"""
# Mocks the sender, so that no event can leave the process.
COUNT_OPENVINO_EVENTS = """
from unittest.mock import patch
with patch("openvino_telemetry.utils.sender.TelemetrySender.send") as send:
    import {module}
print(send.call_count)
"""


def run_host_program(program, home_directory, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in (*TELEMETRY_OPT_OUTS, "CI")}
    environment = (
        inherited | dict.fromkeys(["HOME", "LOCALAPPDATA", "YOLO_CONFIG_DIR"], str(home_directory)) | variables
    )
    return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)


def test_importing_every_module_changes_no_global_state(tmp_path):
    run_host_program(IMPORT_EVERY_MODULE, tmp_path, PROJ_NETWORK="ON", YOLO_AUTOINSTALL="true")


def test_openvino_sends_no_event_when_permway_imports_it(tmp_path):
    assert int(run_host_program(COUNT_OPENVINO_EVENTS.format(module="openvino"), tmp_path)) > 0
    assert int(run_host_program(COUNT_OPENVINO_EVENTS.format(module="permway.detection.engines"), tmp_path)) == 0


def test_hub_telemetry_is_off_though_the_host_imported_the_library_first(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    with disable_hub_telemetry():
        assert "torch" not in build_hf_headers(token=False)["user-agent"]
    assert not constants.HF_HUB_DISABLE_TELEMETRY


def test_proj_is_offline_during_a_transformation_only(monkeypatch):
    network_states = []

    class MockTransformer:
        def transform(self, x, y, direction):
            network_states.append(pyproj.network.is_network_enabled())
            return x, y

    monkeypatch.setattr(crs, "_create_transformer", lambda _: MockTransformer())
    pyproj.network.set_network_enabled(True)
    try:
        crs.to_degrees("EPSG:2180", 0, 0)
        network_states.append(pyproj.network.is_network_enabled())
    finally:
        pyproj.network.set_network_enabled(False)
    assert network_states == [False, True]


def test_a_400_megapixel_header_is_read_and_pillow_keeps_its_limit(tmp_path):
    path = tmp_path / "large.jpg"
    Image.new("RGB", (8, 8)).save(path)
    path.write_bytes(path.read_bytes().replace(struct.pack(">BHH", 8, 8, 8), struct.pack(">BHH", 8, 20_000, 20_000)))
    assert read_header(path).width == 20_000
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)
