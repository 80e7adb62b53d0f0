import pytest

from permway import Survey


@pytest.fixture(scope="module", autouse=True)
def skip_review_exports():
    """A review's export takes longer than all else in these tests, and none of them reads it."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Survey, "write_outputs", lambda survey: [])
        yield
