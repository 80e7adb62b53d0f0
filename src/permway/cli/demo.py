"""`permway demo`"""

import sys

from permway.cli.console import show_progress
from permway.cli.options import DEFAULT_OUT, Out


def demo(out: Out = DEFAULT_OUT) -> None:
    """Survey a simulated track and flight, and compare the results with the ground truth."""
    from permway.demo.run import run_demo

    print("Simulating a stretch of track and a flight along it...", file=sys.stderr)
    with show_progress() as progress:
        result = run_demo(out, progress=progress)
    bay_score = result.bay_score
    asset_score = result.asset_score
    print(
        f"Ballast, against the truth of {bay_score.bay_count} simulated bays: F1 {bay_score.f1:.2f} for the low ones, "
        f"drop within {bay_score.drop_error_mm:.1f} mm on average, volume within {bay_score.volume_error:.1%}.",
        f"  {result.ballast_survey.folder / 'report.html'}",
        f"Assets, against the truth of {asset_score.asset_count} simulated objects: recall {asset_score.recall:.2f}, "
        f"precision {asset_score.precision:.2f}, a median {asset_score.median_error_m:.2f} m from where they stand.",
        f"  {result.asset_survey.folder / 'report.html'}",
        result.directory,
        sep="\n",
    )
