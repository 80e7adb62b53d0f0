import contextlib
import random

import pytest
from test_cloud_files import create_cloud

from permway.ballast.cloud.files import open_cloud
from permway.errors import InputError

HEADER_BYTES = 375  # of LAS 1.4


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_cloud_with_any_header_is_opened_or_rejected(tmp_path, suffix):
    create_cloud().write(path := tmp_path / f"scan{suffix}")
    valid_bytes, rng = path.read_bytes(), random.Random(0)
    for _ in range(60):
        corrupted = bytearray(valid_bytes)
        for _ in range(2):
            corrupted[rng.randrange(94, HEADER_BYTES - 100)] = rng.choice([0, 127, 255, rng.randrange(256)])
        path.write_bytes(corrupted)
        with contextlib.suppress(InputError):
            assert open_cloud([path], None).files
