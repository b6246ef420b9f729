import itertools
import json

import pytest

from bert_attn_jax import BertAttnError, open_store, senses
from bert_attn_jax.distributed.shares import Share
from bert_attn_jax.engine.engine import Engine
from tests.conftest import SMALL_MODEL
from tests.geometry.tagged import make_corpus
from tests.scale.runs import arguments, assert_same, committed


@pytest.mark.parametrize(
    ("command", "shards"), [("analyze", ("2/3", "0/3", "1/3")), ("extract", ("1/2", "2/2"))]
)
def test_shards_merge_into_what_one_process_gives(
    cli, corpus, uninterrupted, tmp_path, monkeypatch, command, shards
):
    expected = uninterrupted(command)
    for shard in shards:
        assert committed(command, tmp_path) < committed(command, expected)
        status, said, _ = cli(*arguments(command, corpus, tmp_path, f"--shard={shard}"))
        assert (status, f"bert-attn merge {tmp_path}" in said) == (0, True)
    monkeypatch.setattr(Engine, "submit", None)
    assert cli("merge", tmp_path)[0] == 0
    assert_same(command, tmp_path, expected)
    # A shard that the scheduler runs once more leaves the finished run as it is.
    assert cli(*arguments(command, corpus, tmp_path, f"--shard={shards[0]}"))[0] == 0
    assert_same(command, tmp_path, expected)


@pytest.mark.slow
def test_a_merge_without_a_report_does_not_bind_the_next(cli, corpus, tmp_path, drawn):
    assert cli(*arguments("analyze", corpus, tmp_path, "--shard=0/1", "--report"))[0] == 0
    assert cli("merge", tmp_path, "--noreport")[0] == 0
    assert not (tmp_path / "report.html").exists()
    assert cli("merge", tmp_path)[0] == 0
    assert (tmp_path / "report.html").exists()


def test_merge_names_the_missing_shards_and_a_plain_run_does_them(
    cli, corpus, uninterrupted, tmp_path
):
    assert cli(*arguments("extract", corpus, tmp_path, "--shard=1/3"))[0] == 0
    status, _, error = cli("merge", tmp_path)
    assert (status, "Run --shard=0/3, 2/3 again" in error) == (1, True)
    with pytest.raises(BertAttnError, match="unfinished"):
        open_store(tmp_path)
    status, _, error = cli(*arguments("extract", corpus, tmp_path, "--shard=2/3", "--seed=1"))
    assert (status, "--seed is 0 there and 1 here" in error) == (1, True)
    assert cli(*arguments("extract", corpus, tmp_path))[0] == 0
    assert_same("extract", tmp_path, uninterrupted("extract"))


def test_the_shards_of_senses_encode_both_corpora(cli, small_model, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_attn_jax.report.build.write_report", lambda *_, **__: None)
    given = make_corpus(tmp_path, small_model).testing | {"cache_dir": None, "chunk_size": 1500}
    expected = senses(**given, output_dir=tmp_path / "whole")
    keys = ("train", "test", "gold", "sense_index", "chunk_size")
    flags = [f"--model={SMALL_MODEL}", *(f"--{key}={given[key]}" for key in keys)]
    for shard in ("0/2", "1/2"):
        assert cli("senses", *flags, f"--output_dir={tmp_path}/parts", f"--shard={shard}")[0] == 0
    monkeypatch.setattr(Engine, "submit", None)
    assert cli("merge", tmp_path / "parts")[0] == 0
    result = json.loads((tmp_path / "parts/senses.json").read_text())
    assert result["f1_by_layer"] == expected["f1_by_layer"]
    assert result["training"] == expected["training"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shard=3/2"], "I at most N"),
        (["--shard=0/0"], "must be I/N"),
        (["--shard=1"], "must be I/N"),
        (["--shard=0/2", "--overwrite"], "delete each other's work"),
    ],
)
def test_a_bad_shard_is_refused(cli, corpus, tmp_path, flags, message):
    status, _, error = cli(*arguments("extract", corpus, tmp_path / "out", *flags))
    assert (status, message in error, (tmp_path / "out").exists()) == (1, True, False)


def test_there_is_nothing_to_merge_without_shards(cli, uninterrupted):
    assert "no run that was made with --shard" in cli("merge", uninterrupted("extract"))[2]


def test_shares_overlap_just_when_they_have_a_chunk_in_common():
    shares = [Share(part, parts) for parts in range(1, 7) for part in range(parts)]
    chunks = {share: {n for n in range(120) if share.has(n)} for share in shares}
    for one, other in itertools.product(shares, shares):
        assert one.overlaps(other) == bool(chunks[one] & chunks[other])
    for share in shares:
        parts = [n for n in range(120) for host in range(3) if share.divided(host, 3).has(n)]
        assert parts == sorted(chunks[share])
