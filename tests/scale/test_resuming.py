import errno
import itertools
import json
import os
import shutil
import signal

import jax
import numpy as np
import pytest

from bert_attn_jax import BertAttnError, attend, open_store
from bert_attn_jax.distributed import stopping
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.files import Folder
from bert_attn_jax.runs import output
from bert_attn_jax.runs.ledger import Ledger, add_to, merge_totals, totals_sink
from tests.scale.runs import arguments, assert_same, committed, hidden_files


def before_call(patch, owner, name, number, action):
    """Has `action` done just before that call of a function, counted from 0."""
    original, calls = getattr(owner, name), itertools.count()

    def wrapped(*args, **kwargs):
        if next(calls) == number:
            action()
        return original(*args, **kwargs)

    patch.setattr(owner, name, wrapped)


def raising(error):
    def action():
        raise error

    return action


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_stops_cleanly_and_a_rerun_keeps_what_was_done(
    cli, corpus, uninterrupted, tmp_path, monkeypatch, number, status
):
    # A test runner in the background starts with Ctrl-C ignored.
    before = signal.signal(number, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch:
            before_call(patch, Ledger, "commit", 2, lambda: signal.raise_signal(number))
            # With --overwrite, as in a job script that is restarted as it stands.
            stopped = cli(*arguments("extract", corpus, tmp_path, "--overwrite"))
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, before)
    assert (stopped[0], "Run the same command again" in stopped[2]) == (status, True)
    assert committed("extract", tmp_path) == 2
    kept = (tmp_path / "shards/000001.arrow").stat().st_ino
    os.link(tmp_path / "shards/000001.arrow", tmp_path.with_name(f"{tmp_path.name}.kept"))
    assert cli(*arguments("extract", corpus, tmp_path, "--overwrite"))[0] == 0
    assert (tmp_path / "shards/000001.arrow").stat().st_ino == kept
    assert_same("extract", tmp_path, uninterrupted("extract"))


def test_a_deferred_signal_takes_effect_after_the_block_and_a_second_at_once():
    for signals, expected in ((1, ["saved"]), (2, [])):
        done = []
        with (
            pytest.raises(stopping.Stopped),
            stopping.stopping_on_signals(),
            stopping.deferred() as asked,
        ):
            assert not asked()
            for _ in range(signals):
                signal.raise_signal(signal.SIGTERM)
            done += ["saved"] * asked()
        assert done == expected


@pytest.mark.parametrize("command", ["extract", "analyze"])
def test_a_disk_that_fills_again_and_again(
    cli, corpus, uninterrupted, tmp_path, monkeypatch, command
):
    expected, full = uninterrupted(command), OSError(errno.ENOSPC, "No space left on device")
    # At the record, the flagfile, a chunk's data, a chunk's record, and later on.
    for write in (0, 1, 2, 5, 10):
        with monkeypatch.context() as patch:
            before_call(patch, os, "fsync", write, raising(full))
            status, _, error = cli(*arguments(command, corpus, tmp_path))
        assert (status, "no room to write" in error) == (1, True)
        assert not hidden_files(tmp_path, command)
        with pytest.raises(BertAttnError):
            open_store(tmp_path)
    assert cli(*arguments(command, corpus, tmp_path))[0] == 0
    assert_same(command, tmp_path, expected)


def test_a_rerun_removes_its_own_partial_files_and_no_others(cli, corpus, tmp_path):
    ours = [".extract.files.json", "extract.flags", "extract.run.json", "manifest.json"]
    others = [".analyze.files.json", "syntax.json"]
    for name in ours + others:
        (tmp_path / f".partial-{name}-01234567").write_text("cut sho")
    assert cli(*arguments("extract", corpus, tmp_path))[0] == 0
    assert hidden_files(tmp_path, "extract") == {f".partial-{name}-01234567" for name in others}


def test_a_second_run_on_the_same_chunks_is_refused(cli, corpus, tmp_path, monkeypatch):
    tried = []

    def try_others():
        for flags in (["--shard=0/4"], ["--shard=1/2", "--seed=1"], ["--shard=1/2"]):
            status, _, error = cli(*arguments("extract", corpus, tmp_path, *flags))
            tried.append((status, f"is being written by process {os.getpid()}" in error))

    before_call(monkeypatch, Ledger, "commit", 0, try_others)
    assert cli(*arguments("extract", corpus, tmp_path, "--shard=0/2"))[0] == 0
    assert tried == [(1, True), (1, True), (0, False)]


def test_an_input_that_changes_during_the_run_stops_it(cli, corpus, tmp_path, monkeypatch):
    copy = shutil.copy(corpus, tmp_path / "in.conllu")
    before_call(monkeypatch, Ledger, "commit", 1, lambda: os.truncate(copy, 1000))
    status, _, error = cli(*arguments("extract", copy, tmp_path / "out"))
    assert (status, "changed while it was being read" in error) == (1, True)
    assert committed("extract", tmp_path / "out") == 2
    copy.write_text(corpus.read_text().replace("cat", "rat"))
    assert f"differs from what {copy} held" in cli(*arguments("extract", copy, tmp_path / "out"))[2]


def test_a_kill_while_overwriting_leaves_nothing_that_counts(
    cli, corpus, uninterrupted, tmp_path, monkeypatch
):
    folder = shutil.copytree(uninterrupted("extract"), tmp_path / "out")

    def remove_some():
        (folder / "shards/000000.arrow").unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        before_call(patch, output, "remove_work", 0, remove_some)
        assert cli(*arguments("extract", corpus, folder, "--overwrite", "--seed=1"))[0] == 130
    assert cli(*arguments("extract", corpus, folder))[0] == 0
    assert_same("extract", folder, uninterrupted("extract"))


@pytest.mark.parametrize("change", [{"extent": [0, 1, 1]}, {"pieces": 1}, {"notes": {"a": 1}}])
def test_chunks_that_the_first_release_read_otherwise_are_done_again(
    cli, corpus, uninterrupted, tmp_path, change
):
    work = shutil.copytree(uninterrupted("analyze"), tmp_path / "out") / "analyze.work/sentences"
    record = json.loads((work / "000000.json").read_text()) | change
    del record["checksum"]
    (work / "000000.json").write_text(json.dumps(record))
    assert "redoing 1 chunks" in cli(*arguments("analyze", corpus, tmp_path / "out"))[2]
    assert "checksum" in json.loads((work / "000000.json").read_text())
    assert_same("analyze", tmp_path / "out", uninterrupted("analyze"))


def short_of_memory(patch, fits):
    """A device on which a batch fails unless `fits(engine)`."""
    encode = Engine._encode

    def limited(engine, *args):
        if not fits(engine):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes")
        return encode(engine, *args)

    patch.setattr(Engine, "_encode", limited)


def test_running_out_of_memory_shrinks_the_batches_and_counts_nothing_twice(
    cli, corpus, uninterrupted, tmp_path, monkeypatch
):
    expected = uninterrupted("analyze")
    short_of_memory(
        monkeypatch, lambda engine: engine.batch_tokens <= 512 or committed("analyze", tmp_path) < 1
    )
    status, _, error = cli(*arguments("analyze", corpus, tmp_path, "--batch_tokens=2048"))
    assert (status, "trying again with --batch_tokens=512" in error) == (0, True)
    assert_same("analyze", tmp_path, expected, tolerance=1e-6)


@pytest.mark.slow
def test_one_sentence_is_retried_too_and_there_is_an_end_to_it(small_model, monkeypatch):
    expected = attend("the cat saw the dog", model=small_model).attention
    with monkeypatch.context() as patch:
        short_of_memory(patch, lambda engine: engine.batch_tokens <= 512)
        found = attend("the cat saw the dog", model=small_model).attention
    np.testing.assert_allclose(found, expected, atol=1e-6)
    short_of_memory(monkeypatch, lambda _: False)
    with pytest.raises(BertAttnError, match="out of memory, even with one input"):
        attend("the cat saw the dog", model=small_model)


def test_counts_stay_exact_past_32_bits_and_past_what_a_float_holds(tmp_path):
    ledger = Ledger(Folder(tmp_path))
    # As a device gives them.
    batch = {"count": np.int32(2**31 - 1), "sum": np.float32(2**24), "large": np.int64(2**53 + 1)}
    write = totals_sink(add_to)
    for number in range(3):
        batches = iter([batch, batch, {"sum": np.float32(1)}])
        ledger.commit(number, write(ledger.folder, ledger.stem(number), batches))
    totals = {name: value.item() for name, value in merge_totals(ledger, 3).items()}
    assert totals == {"count": 6 * (2**31 - 1), "sum": 6 * 2**24 + 3, "large": 6 * (2**53 + 1)}
