import csv
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from memoization import memoize_function

from permway.cli.main import main
from permway.cli.process import retain_freed_memory
from permway.environment import TELEMETRY_OPT_OUTS

os.environ.update(TELEMETRY_OPT_OUTS)  # tests also import the dependencies directly, as references
retain_freed_memory()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

ERROR_PRIVILEGE_NOT_HELD = 1314


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except OSError as error:
        if getattr(error, "winerror", None) == ERROR_PRIVILEGE_NOT_HELD:
            pytest.skip("Windows allows symbolic links only in developer mode")
        raise


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def path(self):
        """The directory or file that the command names on its last line."""
        assert self.exit_code == 0, self.stderr
        return Path(self.stdout.splitlines()[-1])

    def read_rows(self, name):
        with (self.path / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    @property
    def error_message(self):
        """The last line on stderr, of a command that rejected its input."""
        assert self.exit_code == 2, self.stdout + self.stderr
        assert "Traceback" not in self.stderr
        return self.stderr.splitlines()[-1]


@pytest.fixture
def permway(capsys):
    """Run the command line in this process."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="module")
def memoized_orientation():
    """For modules that survey the same photos repeatedly. `test_faults` checks determinism without it."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in (
            "sightings.extract_features",
            "orientation.matching._match_descriptors",
            "orientation.matching._estimate_pose_candidates",
            "orientation.section.adjust_block",
        ):
            memoize_function(monkeypatch, f"permway.assets.{name}")
        yield


@pytest.fixture(scope="session")
def shared():
    """Sample data that can't be shipped with the project."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("no ../shared")
    return directory
