"""Time permway beside its peers, in one run on all cores. Run nothing else meanwhile."""

import argparse
from pathlib import Path

from benchmarks import (
    speed_ballast,
    speed_clouds,
    speed_commands,
    speed_orientation,
    speed_pages,
    speed_photos,
    speed_recordings,
    speed_yolo_sam2,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--photos", type=Path, help="a real flight, to time beside Ultralytics and pycolmap")
parser.add_argument("--bay-model", type=Path, help="a YOLOv8 of bays, to time the yolo-sam2 method too")

if __name__ == "__main__":
    arguments = parser.parse_args()
    speed_ballast.main()
    speed_recordings.main()
    speed_clouds.main()
    speed_commands.main()
    speed_orientation.main()
    speed_pages.main()
    speed_photos.main()
    if arguments.photos:
        speed_photos.main(arguments.photos)
    if arguments.bay_model:
        speed_yolo_sam2.main(arguments.bay_model)
