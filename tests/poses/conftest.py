import shutil

import pytest

from permway.demo.flight_files import write_flight


@pytest.fixture(scope="module")
def module_flight_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("flight")
    write_flight(request.module.FLIGHT, directory, exact_labels=True)
    return directory


@pytest.fixture
def flight_directory(module_flight_directory, tmp_path):
    """A private copy of the files of the test module's `FLIGHT`."""
    return shutil.copytree(module_flight_directory, tmp_path / "Line 9")
