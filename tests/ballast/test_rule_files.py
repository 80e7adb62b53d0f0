from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from permway.ballast.rules import format_rules, parse_rules, read_default_rule_text, read_rules
from permway.errors import InputError


def test_the_printed_rules_are_the_default(permway):
    assert parse_rules(permway("rules").stdout) == read_rules()


@pytest.mark.parametrize(
    "content",
    [
        b"low_mm = 25.5",
        b"[Limits]\r\nLOW_MM=25,5 # as in Id-1\r\n",
        b'[work_sites]\rlow-mm = "25.5"',
        "\ufeff# Łódź\nlow_mm =\u00a025.5".encode(),
        "# Łódź\r\nlow_mm = 25.5".encode("utf-16"),
        "# podsypka tłuczniowa\nlow_mm = 25.5".encode("cp1250"),
    ],
)
def test_rule_files_are_read_in_common_encodings_and_spellings(tmp_path, content):
    (tmp_path / "rules.toml").write_bytes(content)
    assert read_rules(tmp_path / "rules.toml") == replace(read_rules(), low_mm=25.5)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("low_mn = 3", r"no rule called low_mn \(is it low_mm\?\)"),
        ("\nlow_mm = 30 mm", "line 2"),
        ("hollow_cm2 = 1,200", "line 1"),
        ("low_mm = true", "low_mm must be a number"),
        ("low_mm = nan", "low_mm must be a number"),
        ("low_percent = 0.4", "low_percent must be between 1 and 100"),
        ("density_t_per_m3 = 1600", "between 0.5 and 4"),
        ("low_mm = 3\n[limits]\nLow_mm = 4", "given twice"),
        ("[yolo_sam2]\nransac_iterations = 1.5", "a whole number"),
        ("[yolo_sam2]\nconfidence = 30", "between 0 and 1"),
    ],
)
def test_an_invalid_rule_is_named(text, expected_message):
    with pytest.raises(InputError, match=f"rules.toml.*{expected_message}"):
        parse_rules(text, Path("rules.toml"))


def test_mutated_rules_round_trip_or_raise_input_error():
    rng, changed_count = np.random.default_rng(0), 0
    text = "\n".join(line.partition("#")[0].strip() for line in read_default_rule_text().splitlines())
    for _ in range(400):
        characters = list(text)
        characters[rng.integers(len(text))] = rng.choice(list('0123456789"[.=-\\'))
        with suppress(InputError):
            rules = parse_rules("".join(characters))
            changed_count += rules != read_rules()
            assert parse_rules(format_rules(rules)) == rules
    assert changed_count > 5
