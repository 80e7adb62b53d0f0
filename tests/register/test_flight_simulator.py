from datetime import datetime

from PIL.ExifTags import IFD, Base

from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.files.images import open_with_pillow


def test_photos_are_dated_from_the_plan(tmp_path):
    plan = FlightPlan(length_m=100, width_px=64, captured=datetime(2026, 5, 12, 9, 30))
    write_flight(simulate_flight(plan, seed=0), tmp_path)
    with open_with_pillow(tmp_path / "photos/DJI_0002.JPG") as image:
        assert image.getexif().get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2026:05:12 09:30:02"
