import numpy as np
from survey_factory import create_shoulders, create_survey

import permway
from permway.ballast.previous import carry_bay_ids
from permway.survey.sources import open_previous_survey

SLEEPERS_M = np.cumsum(np.random.default_rng(0).normal(0.65, 0.03, 41))


def test_shoulders_and_their_decisions_survive_a_run_the_other_way(tmp_path):
    crests_mm = [(100 if index in (10, 20) else 400, 500) for index in range(40)]
    fields = [create_shoulders(*each) for each in crests_mm]
    old = create_survey(tmp_path / "old", [0] * 40, SLEEPERS_M, "2025-05-04T10:00:00", surface_fields=fields)
    with permway.open_review(old, author="Anna") as review:
        for bay_id in 11, 21:
            review.record_decision(bay_id, "shoulders_reclassified", "sufficient")
    crests_mm[20] = (0, 500)
    fields = [create_shoulders(right, left) for left, right in reversed(crests_mm)]
    sleepers_m = SLEEPERS_M[-1] - SLEEPERS_M[::-1]
    new = create_survey(tmp_path / "new", [0] * 40, sleepers_m, "2026-05-04T10:00:00", surface_fields=fields)

    [combined] = permway.combine_surveys([old, new], tmp_path)
    carry_bay_ids(new, open_previous_survey(old, "ballast", ""))
    for survey in combined, permway.judge_survey(combined), permway.open_survey(new):
        bays = {bay.id: bay for bay in survey.bays}
        assert (bays[11].shoulder_verdict, bays[11].carried[:30]) == ("sufficient", "shoulders reclassified by Anna")
        assert (bays[21].shoulder_verdict, bays[21].carried) == ("insufficient", "")
        assert (bays[1].left_shoulder_mm < bays[1].right_shoulder_mm) == (survey.folder != new)
