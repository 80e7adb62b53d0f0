"""Files that vanish, change or are locked around a survey."""

import os
import sqlite3
import sys
from contextlib import closing

import pytest
from photo_factory import build_dji_tags, to_latitude_longitude, write_photo

from permway import InputError, export_reviewed_dataset, open_review, open_survey, read_poses, survey_assets


def write_labelled_photos(directory):
    for index in range(2):
        path = directory / f"{index}.jpg"
        write_photo(path, to_latitude_longitude(5 * index, 0), xmp=build_dji_tags(90, RelativeAltitude=40))
        path.with_suffix(".txt").write_text(f"0 0.5 {0.4 + 0.139 * index} 0.05 0.05")
    return directory


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    photos = write_labelled_photos(tmp_path_factory.mktemp("photos"))
    return survey_assets(photos, tmp_path_factory.mktemp("out"), labels=photos)


def test_a_photo_that_vanishes_stops_the_run_and_is_read_on_resuming(tmp_path):
    photos = write_labelled_photos(tmp_path / "photos")

    def remove_photo(progress):
        (photos / "1.jpg").rename(tmp_path / "1.jpg")

    with pytest.raises(InputError, match="the file is gone"):
        survey_assets(photos, tmp_path / "out", labels=photos, progress=remove_photo)
    (tmp_path / "1.jpg").rename(photos / "1.jpg")
    codes = {notice.code for notice in survey_assets(photos, tmp_path / "out", labels=photos).notices}
    assert not codes & {"photo_undecodable", "photo_unreadable"}


def test_another_photo_under_the_same_name_is_not_exported(survey, tmp_path):
    with open_review(survey) as review:
        review.record_decision(survey.assets[0].id, "confirmed")
    photos = write_labelled_photos(tmp_path / "photos")
    assert len(export_reviewed_dataset(survey, photos, photos=photos).dataset.photos) == 2
    assert len(read_poses(photos, fixed_poses=True).photos) == 2  # The export inside the directory is skipped.
    write_photo(photos / "1.jpg", to_latitude_longitude(500, 0))
    with pytest.raises(InputError, match="content has changed"):
        export_reviewed_dataset(survey, tmp_path, photos=photos)


def test_a_locked_store_is_reported_as_in_use(survey, monkeypatch):
    monkeypatch.setattr("permway.survey.store.BUSY_TIMEOUT_S", 0)
    with closing(sqlite3.connect(survey.folder / "survey.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match="in use"):
            open_survey(survey.folder)


def test_a_directory_that_cannot_be_listed_gets_a_notice(tmp_path, monkeypatch):
    (write_labelled_photos(tmp_path) / "lost+found").mkdir()
    scan_directory = os.scandir

    def deny_access(path):
        if str(path).endswith("lost+found"):
            raise PermissionError
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", deny_access)
    poses = read_poses(tmp_path, fixed_poses=True)
    assert (len(poses.photos), [notice.code for notice in poses.notices]) == (2, ["directory_unreadable"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only valid Unicode")
def test_a_directory_name_that_is_not_utf_8(tmp_path):
    directory = tmp_path / os.fsdecode("Łódź".encode("cp852"))
    photos = write_labelled_photos(directory / "photos")
    survey = survey_assets(photos, directory / "out", labels=photos)
    assert [asset.sighting_count for asset in survey.assets] == [2]
    assert (survey.folder / "assets.gpkg").exists()
