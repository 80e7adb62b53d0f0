import pytest
from realsense_factory import write_bag, write_db3
from test_directory_recordings import write_recording

from permway.ballast.recording import open_recording
from permway.errors import InputError


@pytest.mark.parametrize(("name", "write"), [("a.db3", write_db3), ("a.bag", write_bag), ("a", write_recording)])
def test_a_recording_that_is_renamed_after_opening_is_reported_as_gone(tmp_path, name, write):
    write(tmp_path / name, range(3))
    recording = open_recording(tmp_path / name)
    (tmp_path / name).rename(tmp_path / "renamed")
    with pytest.raises(InputError, match="the file is gone"):
        recording.read_frame(2)


def test_a_camera_matrix_for_another_image_size_is_rejected(tmp_path):
    (write_recording(tmp_path) / "camera.json").write_text("[80, 0, 54, 0, 80, 36, 0, 0, 1]")
    with pytest.raises(InputError, match="about 108×72"):
        open_recording(tmp_path)
