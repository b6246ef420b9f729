import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from bert_attn_jax import BertAttnError
from bert_attn_jax.distributed.shares import Share
from bert_attn_jax.files import Folder
from bert_attn_jax.runs import locks
from bert_attn_jax.runs.locks import Busy, Lock


@pytest.fixture(params=["disk", "object store"])
def folder(request, tmp_path, monkeypatch):
    # Renewals come every 50 ms, but a live holder may be slow for long without losing its lease.
    monkeypatch.setattr(locks, "_RENEWALS_PER_LEASE", locks.LEASE_SECONDS * 20)
    return Folder(tmp_path if request.param == "disk" else f"memory://{uuid.uuid4().hex}")


def test_only_rivals_are_kept_out(folder):
    with Lock(folder, "extract", Share(0, 2)):
        with pytest.raises(Busy, match="is being written by process"), Lock(folder, "extract"):
            pass
        with Lock(folder, "extract", Share(1, 2)), Lock(folder, "analyze"):
            assert len(folder.names()) == 3
    assert folder.names() == []


def test_a_lock_does_not_wait_for_itself_where_open_files_stay(tmp_path, monkeypatch):
    """As on Windows, which has no flock either."""
    opened, plain_open, plain_unlink = {}, Path.open, Path.unlink

    def open_(path, *arguments, **options):
        opened[path] = plain_open(path, *arguments, **options)
        return opened[path]

    def unlink(path, **options):
        if path in opened and not opened[path].closed:
            raise PermissionError("the file is being used by another process")
        plain_unlink(path, **options)

    monkeypatch.setattr(Path, "open", open_)
    monkeypatch.setattr(Path, "unlink", unlink)
    monkeypatch.setattr(locks, "sys", SimpleNamespace(platform="win32"))
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: pytest.fail("it waits"))
    monkeypatch.setattr(locks, "time", clock)
    folder = Folder(tmp_path)
    with Lock(folder, "extract") as lock:
        assert folder.names() == [lock.name]
    assert folder.names() == []


def test_the_lock_of_a_dead_process_is_taken_over(folder, monkeypatch):
    with Lock(folder, "extract") as dead:
        content = folder.read_bytes(dead.name)
    folder.write_bytes(dead.name, content)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.1)
    with Lock(folder, "extract") as lock:
        assert folder.names() == [lock.name]
        with pytest.raises(BertAttnError, match="lost its lock"):
            dead.require_held()
