"""The survey of RealSense and ROS files at walking pace, with shoulders, beside reading their frames.

python -m benchmarks.speed_recordings
"""

import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from benchmarks.speed_ballast import (
    LONG_FRAME_COUNT,
    SHORT_FRAME_COUNT,
    WALKING_SPEC,
    print_header,
    print_row,
    simulate_lap,
)
from permway.ballast.recording import open_recording
from permway.survey.runner import CPU_COUNT

sys.path.append(str(Path(__file__).parents[1] / "tests/ballast"))  # as pytest does; the factories import each other
from realsense_factory import COLOUR_TOPIC, DEPTH_TOPIC, Rig, write_bag, write_db3
from wrapper_factory import write_wrapper_bag

SDK_CHUNK_BYTES = 768 * 1024


def read_frames(path: Path) -> None:
    recording = open_recording(path)
    with ThreadPoolExecutor(CPU_COUNT) as executor:
        deque(executor.map(lambda index: recording.read_frame(index).fault, recording.indices), maxlen=0)


def main() -> None:
    print_header("ROS file")
    with TemporaryDirectory() as scratch:
        lap = simulate_lap(Path(scratch), WALKING_SPEC)
        streams = [
            [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted((lap / name).iterdir())]
            for name in ("depth", "color")
        ]

        def get_images(number: int, _unit_m: float = 0.001) -> list[object]:
            return [images[number % len(images)] for images in streams]

        focal_px = WALKING_SPEC.focal_px
        rig = Rig(848, 480, ((DEPTH_TOPIC, focal_px, 0), (COLOUR_TOPIC, focal_px, 0)), get_images)
        wrapper_options = {"depth_streams": ["aligned_depth_to_color"], "colour_focal_px": focal_px}
        writers = {
            "lz4.bag": partial(write_bag, chunk_bytes=SDK_CHUNK_BYTES, rig=rig),
            "zstd.db3": partial(write_db3, zstd=True, rig=rig),
            "mcap": partial(write_wrapper_bag, create_images=get_images, **wrapper_options),
        }
        for name, write in writers.items():
            short_path, long_path = (
                write(Path(scratch, f"{frame_count}-{name}"), range(frame_count))
                for frame_count in (SHORT_FRAME_COUNT, LONG_FRAME_COUNT)
            )
            print_row(f"`{name}`", read_frames, short_path, long_path)


if __name__ == "__main__":
    main()
