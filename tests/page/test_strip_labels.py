"""The text that the strip draws on its canvas."""

from dataclasses import replace

from factories import create_ballast_survey

from permway import format_rules, open_survey, read_rules
from permway.survey.ballast_records import Track
from permway.survey.store import Store

LIST_STRIP_TEXTS = """() => {
  const texts = [];
  document.querySelector("#strip canvas").getContext("2d").fillText = (text) => texts.push(text);
  dispatchEvent(new Event("afterprint"));
  return texts;
}"""


def test_each_drop_is_in_the_displayed_unit(open_page, tmp_path):
    directory = create_ballast_survey(tmp_path / "survey")
    with Store.open(directory, writable=True) as store:
        store.replace(Track, [Track("Up main", 1435.0, format_rules(replace(read_rules(), units="us")))])
    drop_mm = open_survey(directory).work_sites[0].worst_drop_mm
    texts = open_page(directory).evaluate(LIST_STRIP_TEXTS)
    assert f"{drop_mm / 25.4:.1f}" in texts
    assert f"{drop_mm:.0f}" not in texts
