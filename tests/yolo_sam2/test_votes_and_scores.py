import math
from dataclasses import MISSING, fields

import pytest

from permway.ballast.scoring import ConfusionCounts, GroundTruthBay, read_ground_truth, score_bays
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.ballast.yolo_sam2.scoring import score_boxes
from permway.ballast.yolo_sam2.voting import apply_votes
from permway.detection.boxes import Boxes
from permway.errors import InputError
from permway.survey.ballast_records import Bay
from permway.survey.frame_records import FrameVerdict

INSUFFICIENT, SUFFICIENT = "insufficient", "sufficient"


def create_record(record_type, **values):
    return record_type(**{field.name: 0 for field in fields(record_type) if field.default is MISSING} | values)


def create_bay(position_m=1.0, verdict=SUFFICIENT, **values):
    return create_record(
        Bay, position_m=position_m, verdict=verdict, **{"length_m": 0.4, "visible_fraction": 1} | values
    )


def create_vote(verdict, position_m=1.0, is_complete=True):
    return create_record(
        FrameVerdict,
        verdict=verdict,
        criteria="C2" * (verdict == INSUFFICIENT),
        position_m=position_m,
        is_complete=is_complete,
    )


@pytest.mark.parametrize(
    ("bay", "votes", "expected"),
    [
        (
            create_bay(verdict=INSUFFICIENT),
            [create_vote(INSUFFICIENT), create_vote(SUFFICIENT), create_vote(SUFFICIENT)],
            SUFFICIENT,
        ),
        (create_bay(), [create_vote(INSUFFICIENT), create_vote(SUFFICIENT)], INSUFFICIENT),
        (create_bay(), [create_vote(INSUFFICIENT), create_vote("unknown"), create_vote("unknown")], INSUFFICIENT),
        (
            create_bay(),
            [
                create_vote(SUFFICIENT),
                create_vote(INSUFFICIENT, is_complete=False),
                create_vote(INSUFFICIENT, is_complete=False),
            ],
            SUFFICIENT,
        ),
        (create_bay(), [create_vote(INSUFFICIENT, is_complete=False)], INSUFFICIENT),
        (
            create_bay(),
            [create_vote(SUFFICIENT, 1.25), create_vote(SUFFICIENT, 0.75), create_vote(SUFFICIENT, None)],
            "unknown",
        ),
        (create_bay(verdict="unknown"), [create_vote(SUFFICIENT)], "unknown"),
        (create_bay(verdict=INSUFFICIENT, visible_fraction=0.7), [create_vote(SUFFICIENT)], "unknown"),
        (create_bay(verdict="unknown", drop_mm=None), [create_vote(INSUFFICIENT)], "unknown"),
    ],
)
def test_frames_vote_on_a_bay(bay, votes, expected):
    [result] = apply_votes([bay], votes, Parameters())
    assert result.verdict == expected


def test_boxes_match_one_to_one_and_an_unmatched_true_box_is_a_false_negative():
    first, second, third = [0, 0, 100, 40], [0, 50, 100, 90], [0, 100, 100, 140]
    score = score_boxes(
        Boxes.from_arrays([first, second, third], [INSUFFICIENT, INSUFFICIENT, SUFFICIENT]),
        Boxes.from_arrays([first, first, third], [INSUFFICIENT] * 3),
    )
    assert score == ConfusionCounts(true_positives=1, predicted_positives=3, actual_positives=2)
    assert (score.precision, score.recall, score.f1) == (1 / 3, 1 / 2, 0.4)
    empty_score = score_boxes(Boxes.from_arrays(), Boxes.from_arrays())
    assert all(map(math.isnan, (empty_score.precision, empty_score.recall, empty_score.f1)))


def test_bays_match_despite_drift(tmp_path):
    path = tmp_path / "truth.csv"
    path.write_text(
        "position_m,verdict\n0,insufficient\n0.6,sufficient\n1.2,unknown\n1.8,insufficient\n2.4,insufficient"
    )
    score = score_bays((path, [create_bay(position_m, INSUFFICIENT) for position_m in (0.1, 0.8, 1.5, 2.2)]))
    assert (score.true_positives, score.predicted_positives, score.actual_positives) == (2, 3, 3)
    assert score.drift == pytest.approx(0.04)


def test_ground_truth_is_read_as_a_spreadsheet_saves_it(tmp_path):
    path = tmp_path / "truth.csv"
    path.write_text("Walked in May\n\nPosition (m);Verdict\n1,2;Insufficient\n0,6;sufficient\n", "utf-8-sig")
    assert read_ground_truth(path) == [GroundTruthBay(0.6, SUFFICIENT), GroundTruthBay(1.2, INSUFFICIENT)]
    path.write_text("position_m,verdict\n0.6,bad\n")
    with pytest.raises(InputError, match="line 2"):
        read_ground_truth(path)
