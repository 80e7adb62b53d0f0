"""Writes a simulated flight in the file formats of a DJI drone and a YOLO detector."""

import csv
import json
from dataclasses import astuple
from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from permway.demo.flight import Flight, FlightPlan
from permway.demo.flight_drawing import draw_photo
from permway.demo.flight_scene import CLASSES
from permway.detection.boxes import Boxes
from permway.survey.asset_records import Photo

JPEG_QUALITY = 88
CENTRELINE_STEP_M = 10
EXIF_UNIT_CENTIMETRES = 3
RTK_FLAG_FIXED = 50  # DJI's code for a fixed solution
XMP_TEMPLATE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" {}/></rdf:RDF></x:xmpmeta>'
)


def write_flight(flight: Flight, directory: Path, exact_labels: bool = False) -> None:
    """Write photos/, labels/ (YOLO text), truth.csv and centreline.geojson."""
    for name in ("photos", "labels"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    (directory / "labels" / "classes.txt").write_text("\n".join(CLASSES) + "\n")
    for index, photo in enumerate(flight.photos):
        image = Image.fromarray(cv2.cvtColor(draw_photo(flight, index), cv2.COLOR_BGR2RGB))
        exif = _build_exif(flight.plan, photo)
        image.save(directory / "photos" / photo.name, quality=JPEG_QUALITY, exif=exif, xmp=_build_xmp(photo))
        boxes = flight.labels[index] if exact_labels else flight.detections[index]
        label_text = _format_yolo_labels(photo, boxes, include_scores=not exact_labels)
        (directory / "labels" / photo.name).with_suffix(".txt").write_text(label_text)
    with (directory / "truth.csv").open("w", newline="") as file:
        header = ("class", "latitude", "longitude", "chainage_m", "offset_m", "height_m", "sightings")
        csv.writer(file).writerows([header, *map(astuple, flight.ground_truth)])
    east_m, north_m, _ = flight.line.to_world(np.arange(0, flight.plan.length_m + 1, CENTRELINE_STEP_M)).T
    latitudes, longitudes = flight.grid.to_degrees(east_m, north_m)
    coordinates = np.column_stack([longitudes, latitudes]).round(8).tolist()
    (directory / "centreline.geojson").write_text(json.dumps({"type": "LineString", "coordinates": coordinates}))


def _format_yolo_labels(photo: Photo, boxes: Boxes, *, include_scores: bool) -> str:
    normalized = boxes.scale(1 / photo.width_px, 1 / photo.height_px)
    rows = np.c_[normalized.centres, normalized.sizes]
    if include_scores:
        rows = np.c_[rows, boxes.scores]
    return "".join(
        f"{CLASSES.index(label)} {' '.join(f'{value:.5f}' for value in row)}\n"
        for label, row in zip(boxes.labels, rows, strict=True)
    )


def _build_exif(plan: FlightPlan, photo: Photo) -> Image.Exif:
    assert photo.latitude is not None and photo.longitude is not None
    pixels_per_cm = round(10 * (photo.focal_px or 0) / plan.focal_mm, 4)
    exif = Image.Exif()
    exif[Base.Make], exif[Base.Model] = "DJI", "Simulated"
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: f"{plan.captured + timedelta(seconds=photo.time_s or 0):%Y:%m:%d %H:%M:%S}",
        Base.FocalLength: plan.focal_mm,
        Base.FocalPlaneXResolution: pixels_per_cm,
        Base.FocalPlaneYResolution: pixels_per_cm,
        Base.FocalPlaneResolutionUnit: EXIF_UNIT_CENTIMETRES,
        Base.ExifImageWidth: photo.width_px,
        Base.ExifImageHeight: photo.height_px,
    }
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "NS"[photo.latitude < 0],
        GPS.GPSLatitude: _convert_to_sexagesimal(photo.latitude),
        GPS.GPSLongitudeRef: "EW"[photo.longitude < 0],
        GPS.GPSLongitude: _convert_to_sexagesimal(photo.longitude),
        GPS.GPSAltitude: photo.altitude_m,
    }
    return exif


def _convert_to_sexagesimal(degrees: float) -> tuple[float, float, float]:
    """Return the unsigned degrees, minutes and seconds."""
    minutes, seconds = divmod(abs(degrees) * 3600, 60)
    return *divmod(minutes, 60), round(seconds, 5)


def _build_xmp(photo: Photo) -> bytes:
    values = {
        "AbsoluteAltitude": photo.altitude_m,
        "RelativeAltitude": photo.above_takeoff_m,
        "GimbalYawDegree": photo.yaw_deg,
        "GimbalPitchDegree": photo.pitch_deg,
        "GimbalRollDegree": photo.roll_deg,
        "RtkStdLat": photo.position_accuracy_m,
        "RtkStdLon": photo.position_accuracy_m,
    }
    tags = [f'drone-dji:{name}="{value:+.2f}"' for name, value in values.items() if value is not None]
    tags.append(f'drone-dji:RtkFlag="{RTK_FLAG_FIXED if photo.position_accuracy_m else 0}"')
    return XMP_TEMPLATE.format(" ".join(tags)).encode()
