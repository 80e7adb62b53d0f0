"""Compares two surveys of either kind."""

from pathlib import Path

from permway.results import Survey, SurveyPath, open_survey


def compare_surveys(
    old: SurveyPath,
    new: SurveyPath,
    out: str | Path = "surveys",
    *,
    crs: str | None = None,
    class_map: str | Path | None = None,
    line: str | None = None,
) -> Survey:
    """Call `compare_ballast` or `compare_assets`, according to the surveys' kind.

    For assets, `old` or `new` may be the owner's register. `crs`, `class_map` and `line` say how to read it.
    """
    old, new = Path(old), Path(new)
    is_new_a_register = new.is_file() and new.suffix != ".sqlite"
    # Each branch imports only its own survey's dependencies.
    if open_survey(old if is_new_a_register else new).metadata.kind == "ballast":
        from permway.ballast.changes import compare_ballast

        return compare_ballast(old, new, out)

    from permway.assets.changes import compare_assets

    return compare_assets(old, new, out, crs=crs, class_map=class_map, line=line)
