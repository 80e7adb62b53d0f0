"""Pins the names that users' scripts and stored files depend on.

After an intended change, regenerate the snapshot and review its diff:

    UPDATE_SNAPSHOT=1 pytest tests/core/test_external_names.py

A line may be added. A removed or changed line breaks users.
"""

import csv
import os
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
import typer
from openpyxl import load_workbook

from permway.cli.main import app
from permway.report import write_outputs
from permway.report.sheets import build_sheet
from permway.survey.frame_records import FrameVerdict
from permway.survey.records import Notice

SNAPSHOT_PATH = Path(__file__).with_name("external_names.txt")
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored/format-1"
TRAINING_OPTIONS = {
    "default": ["--backbone", "test_resnet", "--size", 128],
    "ssd": ["--backbone", "test_resnet"],
    "yolov8": ["--size", 128],
}
# The layers below these attributes are named by timm and Ultralytics.
LIBRARY_PREFIXES = (".body.", "core.model.")


def list_command_names(command, path):
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        yield f"command {path}: {' '.join(parameter.opts + parameter.secondary_opts) if is_option else 'ARGUMENT'}"
    yield f"command {path}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_command_names(subcommand, f"{path} {name}")


def list_rule_keys(permway):
    for section, keys in tomllib.loads(permway("rules").stdout).items():
        yield from (f"rule {section}: {key}" for key in keys)


def list_survey_names(directory, kind):
    """Return the files, SQLite columns, CSV columns and workbook headings of the survey in `directory`."""
    yield from (f"file {kind}: {path.name}" for path in directory.glob("[!.]*"))
    with closing(sqlite3.connect(directory / "survey.sqlite")) as connection:
        query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        yield from (f"sqlite {table}: {column}" for table, column in connection.execute(query))
    for path in directory.glob("*.csv"):
        yield f"csv {kind} {path.name}: {', '.join(next(csv.reader(path.read_text('utf-8').splitlines())))}"
    for sheet in load_workbook(directory / "survey.xlsx").worksheets[1:]:
        yield f"xlsx {kind} {sheet.title}: {', '.join(next(sheet.values))}"


def list_export_names(permway, directory):
    surveys = shutil.copytree(FORMAT_1_DIRECTORY, directory / "stored")
    write_outputs(surveys / "assets")
    yield from list_survey_names(surveys / "assets", "assets")
    yield from list_survey_names(permway("judge", surveys / "ballast").path, "ballast")
    for kind in ("ballast", "assets"):
        changes_directory = permway("changes", surveys / kind, surveys / kind, "-o", directory).path
        yield from list_survey_names(changes_directory, f"{kind}-changes")
    yield f"csv ballast frames.csv: {', '.join(build_sheet('', '', FrameVerdict, []).columns)}"
    yield f"csv stills notices.csv: {', '.join(build_sheet('', '', Notice, []).columns)}"


def write_dataset(directory):
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        (directory / split).mkdir(parents=True)
        cv2.imwrite(directory / split / f"{split}-1.png", rng.integers(0, 255, (128, 128, 3), np.uint8))
        (directory / split / f"{split}-1.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (directory / "classes.txt").write_text("mast\n")
    return directory


def get_module_path(state_dict_key):
    """Return the key without its tensor name, with indices as N and without a library's own layer names."""
    for prefix in LIBRARY_PREFIXES:
        if prefix in state_dict_key:
            return state_dict_key.partition(prefix)[0] + prefix + "*"
    parts = ["N" if part.isdigit() else part for part in state_dict_key.split(".")]
    is_layer_tensor = parts[-1] in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
    return ".".join(parts[:-1] if is_layer_tensor else parts)


def list_model_names(permway, directory):
    dataset = write_dataset(directory / "dataset")
    for arch, options in TRAINING_OPTIONS.items():
        arguments = ["-o", directory, "--arch", arch, "--epochs", 1, "--from-scratch", *options]
        model_path = permway("train", dataset, *arguments).path
        yield from (f"onnx metadata: {entry.key}" for entry in onnx.load(model_path).metadata_props)
        checkpoint = torch.load(model_path.with_name("checkpoint.pt"), weights_only=True)
        yield from (f"checkpoint: {key}" for key in checkpoint)
        yield from (f"state_dict {arch}: {get_module_path(key)}" for key in checkpoint["weights"])
    yield f"csv photos: {permway('photos', dataset).stdout.splitlines()[0].replace(',', ', ')}"


def test_external_names_match_the_snapshot(permway, tmp_path):
    names = {
        *list_command_names(typer.main.get_command(app), "permway"),
        *list_rule_keys(permway),
        *list_export_names(permway, tmp_path),
        *list_model_names(permway, tmp_path),
    }
    if os.environ.get("UPDATE_SNAPSHOT"):
        SNAPSHOT_PATH.write_text("\n".join(sorted(names)) + "\n", "utf-8")
    assert names == set(SNAPSHOT_PATH.read_text("utf-8").splitlines())
