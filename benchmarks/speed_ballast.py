"""The ballast survey beside decoding its frames; or, given frame counts, its time and memory on long recordings.

python -m benchmarks.speed_ballast [FRAMES ...]
"""

import operator
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2

from permway import survey_ballast
from permway.demo.track import RecordingSpec, ShoulderSpec, TrackSpec, simulate_track
from permway.survey.runner import CPU_COUNT

TRACK_SPEC = TrackSpec(seed=4001, bay_count=120)
# At 30 frames a second, 0.05 m a frame is a brisk walk, and 0.25 m a road-rail vehicle.
WALKING_SPEC = RecordingSpec(step_m=0.05, height_m=2.0, focal_px=425)
RECORDING_SPECS = {
    "0.05 m a frame, cribs alone": RecordingSpec(step_m=0.05),
    "0.05 m a frame, with shoulders": WALKING_SPEC,
    "0.25 m a frame, with shoulders": replace(WALKING_SPEC, step_m=0.25),
}
SHORT_FRAME_COUNT, LONG_FRAME_COUNT = 192, 960  # 3 and 15 chunks
REPEAT_COUNT = 2  # the fastest counts, since the first loads the modules and fills the file cache


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float

    @property
    def serial_fraction(self) -> float:
        """The fraction of the CPU time that ran on one core alone, by Amdahl's law. Waits for the GIL count too."""
        return (CPU_COUNT * self.wall_s / self.cpu_s - 1) / max(CPU_COUNT - 1, 1)

    @classmethod
    def read_clocks(cls) -> Timing:
        return cls(time.perf_counter(), time.process_time())

    def subtract(self, other: Timing) -> Timing:
        return Timing(*map(operator.sub, self, other, strict=True))

    def format_ratios(self, peer: Timing) -> str:
        """Return three table cells: the two ratios to `peer`, and the serial fraction of the CPU time."""
        return f"{self.wall_s / peer.wall_s:.1f} | {self.cpu_s / peer.cpu_s:.1f} | {self.serial_fraction:.0%}"


def repeat_recording(source: Path, frame_count: int) -> Path:
    """Repeat `source` up to `frame_count` frames, as hard links that take no disk space."""
    directory = source.with_name(f"{source.name}-{frame_count}")
    for stream in ("color", "depth"):
        (directory / stream).mkdir(parents=True)
        image_paths = sorted((source / stream).iterdir())
        for number in range(frame_count):
            image_path = image_paths[number % len(image_paths)]
            (directory / stream / f"{number:06}{image_path.suffix}").hardlink_to(image_path)
    (directory / "camera_intrinsic.json").hardlink_to(source / "camera_intrinsic.json")
    return directory


def decode_images(recording: Path) -> None:
    def decode_image(path: Path) -> None:
        cv2.imread(str(path), cv2.IMREAD_UNCHANGED)

    with ThreadPoolExecutor(CPU_COUNT) as executor:
        list(executor.map(decode_image, recording.glob("*/*")))


def run_survey(recording: Path) -> None:
    with TemporaryDirectory() as output_directory:
        survey_ballast(recording, output_directory)


def time_function(function: Callable[[Path], object], path: Path) -> Timing:
    start = Timing.read_clocks()
    function(path)
    return Timing.read_clocks().subtract(start)


def print_header(subject: str) -> None:
    print(f"\n| {subject}, each further frame | Decoding | Survey and report | Ratio | Ratio of CPU time | Serial |")
    print("|---" * 6 + "|")


def print_row(name: str, decode: Callable[[Path], object], short_recording: Path, long_recording: Path) -> None:
    """The difference between the two recordings excludes start-up and calibration."""

    def time_further_frames(function: Callable[[Path], object]) -> Timing:
        short_timing, long_timing = (
            min(time_function(function, recording) for _ in range(REPEAT_COUNT))
            for recording in (short_recording, long_recording)
        )
        return long_timing.subtract(short_timing)

    decoding, survey = map(time_further_frames, (decode, run_survey))
    frame_count = LONG_FRAME_COUNT - SHORT_FRAME_COUNT
    times = (f"{1000 * timing.wall_s / frame_count:.1f} ms" for timing in (decoding, survey))
    print(f"| {name} | {' | '.join(times)} | {survey.format_ratios(decoding)} |", flush=True)


def simulate_lap(directory: Path, recording_spec: RecordingSpec) -> Path:
    bay_count = round(SHORT_FRAME_COUNT * recording_spec.step_m / TRACK_SPEC.spacing_m)
    track_spec = replace(TRACK_SPEC, bay_count=bay_count, shoulders=ShoulderSpec())
    return simulate_track(directory / "lap", track_spec, recording_spec)


def read_peak_memory_gb() -> float:
    """Read this process's peak on Linux. The peak from `getrusage` includes the parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def measure_time_and_memory(recording: Path) -> tuple[float, float]:
    return time_function(run_survey, recording).wall_s, read_peak_memory_gb()


def main() -> None:
    print_header("848×480")
    for name, recording_spec in RECORDING_SPECS.items():
        with TemporaryDirectory() as scratch:
            lap = simulate_lap(Path(scratch), recording_spec)
            short_recording, long_recording = (
                repeat_recording(lap, frame_count) for frame_count in (SHORT_FRAME_COUNT, LONG_FRAME_COUNT)
            )
            print_row(name, decode_images, short_recording, long_recording)


def report_scaling(frame_counts: list[int]) -> None:
    print("| Frames | Time | Each frame | Peak memory |\n|---|---|---|---|")
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        source = simulate_track(Path(scratch, "lap"), TRACK_SPEC, RecordingSpec(step_m=0.1))
        for frame_count in frame_counts:
            seconds, gigabytes = processes.submit(
                measure_time_and_memory, repeat_recording(source, frame_count)
            ).result()
            print(
                f"| {frame_count:,} | {seconds:.0f} s | {1000 * seconds / frame_count:.1f} ms | {gigabytes:.2f} GB |",
                flush=True,
            )


if __name__ == "__main__":
    if sys.argv[1:]:
        report_scaling([int(count) for count in sys.argv[1:]])
    else:
        main()
