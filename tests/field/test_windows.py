"""What differs on Windows: names outside the code page, long paths, locks and files that another program has open."""

import shutil
import subprocess
import sys
import warnings
from contextlib import closing

import pyogrio
import pytest

from permway import InputError, open_review, open_survey, survey_ballast
from permway.app.server import create_app
from permway.app.workspace import Workspace
from permway.ballast.scoring import score_bays
from permway.demo.cloud import CloudSpec, simulate_cloud
from permway.demo.track import TrackSpec
from permway.files.images import read_header

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="`make test-windows` runs these under Wine")

NON_ANSI_NAME = "Linia 9 – Łódź"
SHORT_DEMO_PRELUDE = """
from permway.demo import run
run.TRACK_SPEC, run.PLAN = run.TrackSpec(seed=7, bay_count=8, low_probability=0.5), run.FlightPlan(length_m=100)
"""
# Ends the process, with no clean-up, as it saves its first matches.
KILL_PRELUDE = """
import os, sys
def exit_on_chunk(event, arguments):
    if event == "os.rename" and "matching" in str(arguments[1]):
        os._exit(9)
sys.addaudithook(exit_on_chunk)
"""


def start_command(*arguments, prelude=""):
    command = [sys.executable, "-c", f"{prelude}\nfrom permway.cli.main import main\nmain()", *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def wait_for_survey_path(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout.decode().splitlines()[-1]


@pytest.fixture(scope="module")
def root_directory(tmp_path_factory):
    """Its name is outside the code page and, where the system allows that, its path has over 260 characters."""
    base_directory = tmp_path_factory.mktemp("windows")
    try:
        (directory := base_directory / ("a" * 120) / ("b" * 120) / NON_ANSI_NAME).mkdir(parents=True)
    except OSError:
        warnings.warn("long paths are not enabled, so they are not tested", stacklevel=1)
        (directory := base_directory / NON_ANSI_NAME).mkdir()
    return directory


@pytest.fixture(scope="module")
def demo_directory(root_directory):
    wait_for_survey_path(start_command("demo", "-o", root_directory, prelude=SHORT_DEMO_PRELUDE))
    return next(root_directory.glob("demo-*"))


@pytest.fixture(scope="module")
def assets_arguments(demo_directory):
    photos = demo_directory.parent / "zdjęcia"
    photos.mkdir()
    for path in sorted((demo_directory / "flight/photos").iterdir())[:6]:
        shutil.copy(path, photos)
    return ["assets", photos, "--labels", demo_directory / "flight/labels"]


def test_the_demo_runs(demo_directory):
    assert open_survey(next(demo_directory.glob("ballast-*"))).bays
    assert open_survey(next(demo_directory.glob("assets-*"))).assets


def test_a_laz_cloud_is_surveyed(root_directory):
    scan = simulate_cloud(root_directory / "skan", TrackSpec(6, 6), CloudSpec(tile_count=2))
    survey = survey_ballast(scan / "cloud", root_directory / "chmura", centreline=scan / "centreline.geojson")
    score = score_bays((scan / "truth.csv", survey.bays))
    assert (score.f1, score.measured_fraction) == (1, 1)
    assert pyogrio.read_info(survey.folder / "survey.gpkg", layer="bays")["features"] == len(survey.bays)


def test_a_killed_run_resumes_beside_a_concurrent_one(assets_arguments, root_directory):
    output_directory = root_directory / "wznowienie"
    arguments = [*assets_arguments, "-o", output_directory]
    killed = start_command(*arguments, prelude=KILL_PRELUDE)
    killed.communicate()
    assert killed.returncode == 9 and list(output_directory.glob("unfinished-*/scratch/reading*.npz"))
    first, second = map(open_survey, map(wait_for_survey_path, [start_command(*arguments) for _ in range(2)]))
    assert first.folder != second.folder and first.assets == second.assets != []
    assert not list(output_directory.glob("unfinished-*"))


def test_review_and_the_app_work_while_the_workbook_is_open(demo_directory):
    survey = open_survey(next(demo_directory.glob("assets-*")))
    with (survey.folder / "survey.xlsx").open("r+b"):  # Like Excel, Python does not let others replace the file.
        with open_review(survey) as review:
            review.record_decision(review.queue[0], "rejected")
        assert ",rejected," in (survey.folder / "assets.csv").read_text("utf-8")
        assert "survey.xlsx was open" in (survey.folder / "OUT-OF-DATE.txt").read_text("utf-8")
        with closing(Workspace(demo_directory)) as workspace:
            client = create_app(workspace, "token").test_client()
            key = next(key for key, each in workspace.list_surveys().items() if each.folder == survey.folder)
            for page in ("", f"surveys/{key}/review/"):
                assert client.get(f"http://127.0.0.1/token/{page}").status_code == 200
    assert survey.write_outputs() == []
    assert not (survey.folder / "OUT-OF-DATE.txt").exists()


def test_a_missing_path_of_over_260_characters_may_be_too_long(tmp_path):
    with pytest.raises(InputError, match=r"path of \d+ characters is too long"):
        read_header(tmp_path / ("a" * 200) / f"{'b' * 60}.jpg")
