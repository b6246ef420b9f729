import pytest

from tests.releases.archive import RELEASES, unpack


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """A copy of the release's files, which is also the current folder."""
    unpack(release, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path
