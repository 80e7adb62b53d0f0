"""Interruptions, a full disk and concurrent runs, each in a subprocess."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest

if sys.platform != "linux":
    pytest.skip("uses Linux's signals and limits", allow_module_level=True)

# An audit hook counts renames, so the signal arrives at a deterministic point instead of after a delay.
SIGNAL_HOOK = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
renames = []
def send_signal(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith({suffix!r}) and "features-" not in str(arguments[1]):
        renames.append(arguments)
        if len(renames) == {rename_count}:
            os.kill(os.getpid(), {signal_number})
sys.addaudithook(send_signal)
"""
# A survey opens no connection, starts no program and needs no PyTorch.
ISOLATION_HOOK = """
import os, sys
def exit_on_forbidden_event(event, arguments):
    is_external = event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "os.fork", "subprocess.Popen")
    if is_external or (event == "import" and arguments[0] == "torch"):
        print(event, arguments, file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(exit_on_forbidden_event)
"""


def start_run(job, output_directory, prelude=""):
    program = f"{prelude}\nfrom permway.cli.main import main\nmain()"
    command = [sys.executable, "-c", program, *job.arguments, "-o", output_directory]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_output_path(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout.splitlines()[-1]


def interrupt_run(job, output_directory, suffix, rename_count, signal_number):
    """Signal the run as it saves its `rename_count`th file with `suffix`, and return its unfinished directory."""
    prelude = SIGNAL_HOOK.format(suffix=suffix, rename_count=rename_count, signal_number=int(signal_number))
    process = start_run(job, output_directory, prelude)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (-signal.SIGKILL, 130)
    (directory,) = output_directory.glob("[!.]*")
    assert directory.name.startswith("unfinished-")
    return directory


@pytest.fixture(scope="module")
def killed_run(job, tmp_path_factory):
    """The job on a private copy of its inputs, and the output directory of a run of it that was killed."""
    directory = tmp_path_factory.mktemp("killed")
    inputs = shutil.copytree(job.arguments[1], directory / "in")
    input_path = inputs / job.input_path.relative_to(job.arguments[1])
    job = replace(job, arguments=[job.arguments[0], str(inputs), *job.arguments[2:]], input_path=input_path)
    return job, interrupt_run(job, directory / "out", ".npz", 3, signal.SIGKILL).parent


@pytest.fixture
def killed_job(killed_run, tmp_path):
    """A job whose unfinished run is in `tmp_path`."""
    job, output_directory = killed_run
    shutil.copytree(output_directory, tmp_path, dirs_exist_ok=True)
    return job


def assert_run_resumes(job, output_directory, permway, monkeypatch):
    saved_chunk_names = {path.name for path in output_directory.glob("*/scratch/[!.]*.npz")}
    saved_chunk_names = {name for name in saved_chunk_names if not name.startswith("features-")}  # Part of a chunk.
    written_names = set()
    original_replace = os.replace

    def record_replace(source, destination):
        written_names.add(destination.name)
        original_replace(source, destination)

    monkeypatch.setattr(os, "replace", record_replace)
    directory = permway(*job.arguments, "-o", output_directory).path
    assert job.read_csv(directory) == job.expected_csv
    assert saved_chunk_names and "survey.xlsx" in written_names and not saved_chunk_names & written_names
    assert list(output_directory.iterdir()) == [directory]
    assert [path.name for path in directory.iterdir() if path.name.startswith((".", "scratch"))] == [".outputs.json"]


@pytest.mark.parametrize("interruption", [(".npz", 2, signal.SIGINT), (".csv", 1, signal.SIGKILL)])
def test_an_interrupted_run_resumes_and_writes_the_same_csv(job, tmp_path, permway, monkeypatch, interruption):
    interrupt_run(job, tmp_path, *interruption)
    assert_run_resumes(job, tmp_path, permway, monkeypatch)


def test_a_killed_run_resumes_despite_new_system_files_and_symlink_loops(killed_job, tmp_path, permway, monkeypatch):
    inputs = Path(killed_job.arguments[1])
    for name in "Thumbs.db", "desktop.ini", "~$notes.xlsx", ".DS_Store":
        (inputs / name).write_bytes(b"\0")
    for name in "loop", "another loop":
        (inputs / name).symlink_to(inputs)
    assert_run_resumes(killed_job, tmp_path, permway, monkeypatch)


def test_a_truncated_chunk_is_recomputed(killed_job, tmp_path, permway):
    chunk = max(tmp_path.glob("*/scratch/[!.]*.npz"))
    chunk.write_bytes(chunk.read_bytes()[:1000])
    assert killed_job.read_csv(permway(*killed_job.arguments, "-o", tmp_path).path) == killed_job.expected_csv
    assert not chunk.exists()


def test_changed_inputs_or_settings_start_a_new_survey(killed_job, tmp_path, permway, monkeypatch, request):
    monkeypatch.setattr("permway.survey.runner.Run", Mock(side_effect=KeyboardInterrupt))

    def count_directories_after_run(*options):
        assert permway(*killed_job.arguments, *options, "-o", tmp_path).exit_code == 130
        return len(list(tmp_path.glob("unfinished-*")))

    assert count_directories_after_run() == 1
    setting = ["--start", "1+000"] if killed_job.csv_name == "bays.csv" else ["--confidence", "0.9"]
    assert count_directories_after_run(*setting) == 2
    status = killed_job.input_path.stat()
    request.addfinalizer(partial(os.utime, killed_job.input_path, ns=(status.st_atime_ns, status.st_mtime_ns)))
    killed_job.input_path.touch()
    assert count_directories_after_run() == 3


@pytest.mark.parametrize("max_file_bytes", [20_000, 200_000])
def test_a_run_resumes_after_a_full_disk(job, tmp_path, permway, max_file_bytes):
    process = start_run(job, tmp_path, f"from resource import *; setrlimit(RLIMIT_FSIZE, ({max_file_bytes},) * 2)")
    stderr = process.communicate()[1]
    assert process.returncode == 1
    assert "disk" in stderr and "same command again" in stderr and "Traceback" not in stderr
    assert all(path.name.startswith("unfinished-") for path in tmp_path.glob("[!.]*"))
    assert job.read_csv(permway(*job.arguments, "-o", tmp_path).path) == job.expected_csv


def test_concurrent_runs_on_different_core_counts_write_the_same_csv_offline(job, tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)  # some libraries disable their telemetry only in CI
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT")
    affinity_prelude = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    processes = [start_run(job, tmp_path, ISOLATION_HOOK), start_run(job, tmp_path, affinity_prelude)]
    directories = set(map(wait_for_output_path, processes))
    assert [job.read_csv(directory) for directory in directories] == [job.expected_csv] * 2
