"""The names that `permway` exports, and their page in the manual. tests/field/test_manual.py runs its examples."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import permway

MANUAL_PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")


@pytest.mark.parametrize("name", permway.__all__)
def test_a_public_name_is_importable_and_documented(name):
    assert getattr(permway, name).__name__ == name
    assert name in dir(permway)
    assert re.search(rf"(`|permway\.){name}\b", MANUAL_PAGE)


def test_every_public_member_of_survey_is_documented():
    members = [name for name in dir(permway.Survey) if not name.startswith("_")]
    assert [name for name in members if not re.search(rf"`{name}[`(]", MANUAL_PAGE)] == []


def test_every_documented_code_is_in_the_source():
    codes = re.findall(r"`([a-z_]+)`", MANUAL_PAGE.partition("| Fact codes")[2])
    source = "".join(path.read_text("utf-8") for path in Path(permway.__file__).parent.rglob("*.py"))
    assert codes
    assert [code for code in codes if f'"{code}"' not in source] == []


def test_names_are_imported_lazily_and_none_needs_an_extra():
    program = """
import sys, permway
assert "numpy" not in sys.modules
sys.modules.update(dict.fromkeys(["torch", "pandas", "geopandas", "distributed"]))
from permway import *
"""
    subprocess.run([sys.executable, "-c", program], check=True)
