"""Whole commands, start-up included, on a small and a large simulated input.

python -m benchmarks.speed_commands
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.speed_ballast import WALKING_SPEC, repeat_recording, simulate_lap
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.run import MODEL

REALSENSE_DIRECTORY = Path(__file__).parents[2] / "shared/ballast/realsense"


class InputSize(NamedTuple):
    frame_count: int
    photo_count: int


class TimedCommand(NamedTuple):
    duration_s: float
    last_line: str  # of standard output


SIZES = {"small": InputSize(50, 50), "large": InputSize(2500, 500)}


def time_command(*arguments: object) -> TimedCommand:
    command = [sys.executable, "-m", "permway", *map(str, arguments)]
    start_s = time.perf_counter()
    stdout = subprocess.check_output(command, stderr=subprocess.DEVNULL)
    return TimedCommand(time.perf_counter() - start_s, stdout.decode().splitlines()[-1])


def time_commands(directory: Path, recording: Path, photo_count: int) -> Iterator[tuple[str, float]]:
    """Yield each command's label and duration in seconds."""
    output_option = "-o", directory / "out"
    flight = directory / "flight"
    write_flight(simulate_flight(FlightPlan(length_m=10 * photo_count), 4001), flight)
    duration_s, ballast = time_command("ballast", recording, *output_option)
    yield "ballast", duration_s
    yield "judge (verdicts and all reports)", time_command("judge", ballast, *output_option).duration_s
    yield "changes, ballast", time_command("changes", ballast, ballast, *output_option).duration_s
    yield "check, a recording", time_command("check", recording, *output_option).duration_s
    yield "labels", time_command("labels", ballast, recording, *output_option).duration_s
    yield "export, ballast", time_command("export", ballast, *output_option).duration_s
    yield "plan", time_command("plan", flight / "centreline.geojson", *output_option).duration_s
    yield "check, a flight", time_command("check", flight / "photos", *output_option).duration_s
    yield "photos", time_command("photos", flight / "photos").duration_s
    duration_s, assets = time_command("assets", flight / "photos", "--labels", flight / "labels", *output_option)
    yield "assets --labels", duration_s
    yield "changes, assets", time_command("changes", assets, assets, *output_option).duration_s
    yield "changes, a register", time_command("changes", flight / "truth.csv", assets, *output_option).duration_s
    yield "export, assets", time_command("export", assets, *output_option).duration_s
    propagation = time_command("dataset", "propagate", flight / "photos", "--labels", flight / "labels", *output_option)
    yield "dataset propagate", propagation.duration_s
    yield "dataset info", time_command("dataset", "info", flight).duration_s
    conversion = time_command("dataset", "convert", flight, "--to", "coco", *output_option)
    yield "dataset convert --to coco", conversion.duration_s
    yield "dataset split", time_command("dataset", "split", flight, *output_option).duration_s
    yield "evaluate", time_command("evaluate", flight, "--model", MODEL, "--no-closer-look", *output_option).duration_s


def main() -> None:
    with TemporaryDirectory() as root:
        base_recording = simulate_lap(Path(root), WALKING_SPEC)
        small_durations_s, large_durations_s = (
            dict(time_commands(Path(root, name), repeat_recording(base_recording, size.frame_count), size.photo_count))
            for name, size in SIZES.items()
        )
        headings = (f"{size.frame_count:,} frames, {size.photo_count:,} photos" for size in SIZES.values())
        print(f"\n| Command | {' | '.join(headings)} |\n|---|---|---|")
        for command in small_durations_s:
            print(f"| `{command}` | {small_durations_s[command]:.1f} s | {large_durations_s[command]:.1f} s |")
        for recording in sorted(REALSENSE_DIRECTORY.glob("short.*")):
            duration_s = time_command("ballast", recording, "-o", root).duration_s
            print(f"| `ballast {recording.name}` | {duration_s:.1f} s | |")
        print(f"| `demo` | {time_command('demo', '-o', root).duration_s:.1f} s | |")
        print(f"| `--help` | {min(time_command('--help').duration_s for _ in range(5)):.2f} s | |\n", flush=True)


if __name__ == "__main__":
    main()
