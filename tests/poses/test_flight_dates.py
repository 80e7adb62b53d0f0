"""Flights of several dates in one directory."""

import pytest
from photo_factory import to_latitude_longitude, write_photo
from PIL.ExifTags import Base

from permway import read_poses


def write_flights(directory, second_date, second_start_m=0):
    for name, date, start_m in ("first", "2025:06:03", 0), ("second", second_date, second_start_m):
        for index in range(4):
            tags = {Base.DateTimeOriginal: f"{date} 10:00:{index:02}"}
            write_photo(
                directory / name / f"{index}.jpg", to_latitude_longitude(start_m + 10 * index, len(name)), exif=tags
            )
    return directory


def test_the_same_track_a_year_apart_is_refused_with_both_dates(permway, tmp_path):
    result = permway("assets", write_flights(tmp_path / "photos", "2026:06:03"), "--annotate", "-o", tmp_path / "out")
    assert "2025-06-03 (first/3.jpg) and 2026-06-03 (second/0.jpg)" in result.error_message


@pytest.mark.parametrize(
    ("second_date", "second_start_m"),
    [("2025:06:04", 0), ("2015:01:01", 0), ("2025:09:01", 300)],
    ids=["next day", "reset clock", "other track"],
)
def test_other_flights_are_one_survey(tmp_path, second_date, second_start_m):
    assert len(read_poses(write_flights(tmp_path, second_date, second_start_m), fixed_poses=True).photos) == 8
