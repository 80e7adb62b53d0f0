"""The wheel, installed outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder

PROJECT_ROOT = Path(__file__).parents[2]


def test_installed_wheel_runs_the_demo_without_pytorch(tmp_path):
    site_directory = tmp_path / "site"
    (wheel_path,) = WheelBuilder(str(PROJECT_ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel_path) as wheel:
        wheel.extractall(site_directory)
    (site_directory / "torch.py").write_text("raise ImportError('not installed')")
    environment = os.environ | {"PYTHONPATH": str(site_directory)}

    def run_python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert run_python("-c", "import permway; print(permway.__file__)").startswith(str(site_directory))

    stdout = run_python("-m", "permway", "demo")
    scores = re.findall(r"(?:F1|recall|precision) ([\d.]+)", stdout)
    assert len(scores) == 3 and min(map(float, scores)) >= 0.9
    report_paths = [tmp_path / line.strip() for line in stdout.splitlines() if line.endswith("report.html")]
    assert [path.is_file() for path in report_paths] == [True, True]
    assert (tmp_path / stdout.splitlines()[-1]).is_dir()


def test_cli_module_imports_no_large_dependency():
    program = "import sys, permway.cli.main; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not modules & {"numpy", "cv2", "scipy", "pyproj", "pycolmap", "pandas", "torch", "openvino", "flask"}
