import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import permway as api
from permway import CancelledError, InputError
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track
from permway.files.manifest import scan_directory
from permway.survey import directories
from permway.survey.chunk_cache import ChunkCache
from permway.survey.runner import open_run


@dataclass(frozen=True)
class Square:
    value: int


@dataclass(frozen=True)
class NestedResult:
    array: np.ndarray
    images: list[bytes]
    faults: list[tuple[int, str]]
    squares: tuple[Square, ...]
    optional: Square | None
    missing: Square | None


def cancel_halfway(progress):
    if progress.fraction >= 0.5:
        raise CancelledError


def run_squares(output_directory, computed, **options):
    def compute_square(number):
        computed.append(number)
        return Square(number**2)

    with open_run(output_directory, "test", **{"inputs": []} | options) as run:
        return [square.value for square in run.map("squares", compute_square, range(4), Square)]


def test_a_chunk_result_is_loaded_with_its_types(tmp_path):
    cache = ChunkCache(tmp_path, "stage", NestedResult)
    fields = {"images": [b"", b"\0\xff"], "faults": [(3, "zażółć")], "squares": (Square(1),), "optional": Square(4)}
    cache.save(0, NestedResult(np.eye(2, dtype=np.float16), missing=None, **fields))
    actual = vars(cache[0]).copy()
    np.testing.assert_array_equal(actual.pop("array"), np.eye(2, dtype=np.float16), strict=True)
    assert actual == fields | {"missing": None}


@pytest.mark.parametrize("value", [np.array([{}]), Path()])
def test_a_chunk_result_is_never_pickled(tmp_path, value):
    with pytest.raises((TypeError, ValueError)):
        ChunkCache(tmp_path, "stage", Square).save(0, Square(value))
    assert not list(tmp_path.iterdir())


def test_progress_is_reported_for_each_chunk(tmp_path):
    updates = []
    assert run_squares(tmp_path, [], progress=updates.append) == [0, 1, 4, 9]
    assert [(update.stage, update.fraction) for update in updates] == [("Squares", n / 4) for n in range(5)]


def test_a_cancelled_run_resumes_without_repeating_a_chunk(tmp_path):
    computed = []
    with ThreadPoolExecutor(1) as executor, pytest.raises(CancelledError):
        run_squares(tmp_path, computed, progress=cancel_halfway, executor=executor)
    assert run_squares(tmp_path, computed) == [0, 1, 4, 9]
    assert sorted(computed) == [0, 1, 2, 3]
    assert not list(tmp_path.glob("unfinished-*"))


def test_changed_code_does_not_resume(tmp_path, monkeypatch):
    for version in ("old", "new"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "module.py").write_text(f"{version} = 1")
        monkeypatch.setattr(directories, "PACKAGE_DIRECTORY", tmp_path / version)
        with pytest.raises(CancelledError):
            run_squares(tmp_path, [], progress=cancel_halfway)
    assert len(list(tmp_path.glob("unfinished-*"))) == 2


def test_the_manifest_omits_system_files_and_outputs(tmp_path):
    expected = ["a/2.jpg", "a/10.jpg", "b.txt"]
    system_files = [".DS_Store", "a/Thumbs.db", "~$notes.xlsx"]
    excluded = [".git/x", "__MACOSX/x", "unfinished-assets-1/x", "old/survey.sqlite", "dataset-yolo-2027-01-01/x"]
    excluded += ["dataset-2027-01-01-120000/x", "labels-2027-01-01-120000/x", "$RECYCLE.BIN/x"]
    root = tmp_path / "input"
    for name in expected + system_files + excluded:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (tmp_path / "sibling.jpg").touch()
    for name, target in {"loop": root, "parent": tmp_path, "second name": root / "a"}.items():
        (root / name).symlink_to(target)
    manifest = scan_directory(root)
    assert manifest.files == [root / name for name in expected]
    assert set(manifest.system_files) == {root / name for name in system_files}


def test_a_cancelled_survey_resumes_and_opens_as_the_same_type(tmp_path):
    recording = simulate_track(tmp_path / "recording", TrackSpec(bay_count=4), RecordingSpec(width_px=424))
    with pytest.raises(CancelledError):
        api.survey_ballast(recording, tmp_path, track="Up main", progress=cancel_halfway)
    (recording / "notes.docx").write_text("not an input")
    survey = api.survey_ballast(recording, tmp_path, track="Up main")
    assert not list(tmp_path.glob("unfinished-*"))
    assert api.open_survey(survey.folder / "survey.sqlite") == survey
    assert (survey.metadata.track, survey.assets) == ("Up main", [])
    assert len(api.compare_surveys(survey, survey, tmp_path).changes) == len(survey.bays) >= 4


def test_verbose_logs_debug_messages(permway, tmp_path):
    survey = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/ballast", tmp_path / "survey")
    assert "DEBUG permway.survey" in permway("--verbose", "judge", survey).stderr
    assert "DEBUG" not in permway("judge", survey).stderr


def test_an_input_error_keeps_its_attributes_across_processes():
    error = pickle.loads(pickle.dumps(InputError("no header. Add one.", path=Path("a.csv"), line=3, parameter="ties")))
    assert (error.path, error.line, error.parameter) == (Path("a.csv"), 3, "ties")
    assert str(error) == "a.csv, line 3: no header. Add one."
