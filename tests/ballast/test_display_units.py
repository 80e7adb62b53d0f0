"""Short tons, cubic yards and inches, by the rule file."""

import openpyxl
import pytest
from survey_factory import create_survey

from permway import InputError, judge_survey, open_survey, read_rules


def test_us_units_are_shown_everywhere_but_in_the_csv_files(tmp_path):
    metric = open_survey(create_survey(tmp_path / "metric", [5] * 4 + [127] * 20 + [5] * 4))
    metric.write_outputs()
    (tmp_path / "rules.toml").write_text('[display]\nunits = "US"\n')
    survey = judge_survey(metric, tmp_path, rules=tmp_path / "rules.toml")
    # 20 cribs of 0.5 m² and 127 mm are 1.27 m³, or 2.235 t with the allowance.
    assert "1.27 cubic metres, 2.23 tonnes" in metric.summary[1]
    assert "1.66 cubic yards, 2.46 short tons" in survey.summary[1]
    for name in "bays.csv", "work_sites.csv":
        assert (survey.folder / name).read_text("utf-8") == (metric.folder / name).read_text("utf-8")

    workbook = openpyxl.load_workbook(survey.folder / "survey.xlsx")
    assert ("Stone between the rails (short tons)", 2.46) in workbook["Summary"].values
    site = dict(zip(*workbook["Work sites"].values, strict=True))
    assert [site["Worst drop (in)"], site["Cubic yards"], site["Short tons"]] == pytest.approx(
        [5, 1.661, 2.464], abs=0.001
    )


def test_an_unknown_unit_system_is_refused(tmp_path):
    (tmp_path / "rules.toml").write_text('units = "furlongs"')
    with pytest.raises(InputError, match='units must be "metric" or "us"'):
        read_rules(tmp_path / "rules.toml")
