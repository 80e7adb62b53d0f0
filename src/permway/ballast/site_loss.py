"""How fast each work site is losing ballast."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from statistics import fmean

from permway.survey.ballast_records import BayChange, SiteLoss, WorkSite

YEAR = timedelta(days=365.25)
MIN_INTERVAL = timedelta(days=30)  # over this, each millimetre of measurement noise is already 12 mm a year


def compute_interval_years(old_captured: str, new_captured: str) -> float | None:
    """Return None if a capture date is unknown, or the interval is too short for a yearly rate."""
    if not (old_captured and new_captured):
        return None
    old, new = (datetime.fromisoformat(captured).replace(tzinfo=None) for captured in (old_captured, new_captured))
    return (new - old) / YEAR if new - old >= MIN_INTERVAL else None


def add_yearly_loss(change: BayChange, interval_years: float | None) -> BayChange:
    if change.change_mm is None or not interval_years:
        return change
    return replace(change, loss_mm_per_year=round(change.change_mm / interval_years, 1))


def iter_site_losses(
    sites: Iterable[WorkSite], changes: Iterable[BayChange], interval_years: float | None
) -> Iterator[SiteLoss]:
    """`sites` are the new survey's, and `changes` are by rising position. Inherited bay ids have no order."""
    compared = [change for change in changes if change.change_mm is not None and change.verdict == "insufficient"]
    positions_m = [change.position_m for change in compared]
    for site in sites:
        in_site = compared[bisect(positions_m, site.start_m) : bisect(positions_m, site.end_m)]
        changes_mm = [change.change_mm or 0 for change in in_site]
        change_mm = fmean(changes_mm) if changes_mm else None
        yield SiteLoss(
            rank=site.rank,
            start_m=site.start_m,
            end_m=site.end_m,
            start_chainage=site.start_chainage,
            end_chainage=site.end_chainage,
            low_bay_count=site.low_bay_count,
            compared_bay_count=len(changes_mm),
            change_mm=change_mm,
            loss_mm_per_year=change_mm / interval_years if change_mm is not None and interval_years else None,
            latitude=site.latitude,
            longitude=site.longitude,
        )
