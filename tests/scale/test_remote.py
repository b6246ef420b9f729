"""Inputs, stores and results in a real S3 server."""

import pytest

from bert_attn_jax import BertAttnError, open_store
from bert_attn_jax.files import Folder
from bert_attn_jax.runs.ledger import Ledger
from tests.scale.processes import run_job
from tests.scale.runs import arguments, assert_same
from tests.scale.test_resuming import before_call, raising

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _no_rename(object_store, monkeypatch):
    for name in ("mv", "_mv_file", "_cp_file"):
        monkeypatch.setattr(type(object_store), name, lambda *_, **__: pytest.fail("a rename"))


@pytest.fixture
def remote_corpus(bucket, corpus):
    Folder(bucket).write_bytes("corpus/in.conllu", corpus.read_bytes())
    return f"{bucket}/corpus/*.conllu"


def test_a_store_is_interrupted_resumed_and_replaced(
    cli, bucket, remote_corpus, uninterrupted, monkeypatch
):
    folder = f"{bucket}/run [1]"
    command = arguments("extract", remote_corpus, folder)
    with monkeypatch.context() as patch:
        before_call(patch, Ledger, "commit", 2, raising(KeyboardInterrupt()))
        assert cli(*command)[0] == 130
    with pytest.raises(BertAttnError, match="unfinished"):
        open_store(folder)
    assert "--seed is 0 there and 1 here" in cli(*command, "--seed=1")[2]
    assert cli("extract", f"--flagfile={folder}/extract.flags")[0] == 0
    assert_same("extract", folder, uninterrupted("extract"))
    assert cli(*command, "--overwrite", "--chunk_size=100000")[0] == 0
    assert Folder(f"{folder}/shards").names() == ["000000.arrow", "000000.json"]


def test_shards_merge_and_the_report_is_written(cli, bucket, remote_corpus, uninterrupted):
    folder = f"{bucket}/run"
    for flags in (["--shard=0/2"], ["--shard=1/2", "--workers=1"]):
        assert cli(*arguments("analyze", remote_corpus, folder, *flags))[0] == 0
    assert cli("merge", folder)[0] == 0
    assert_same("analyze", folder, uninterrupted("analyze"))
    assert cli("report", folder)[0] == 0
    assert b"</html>" in Folder(folder).read_bytes("report.html")


def test_two_processes_share_a_bucket(bucket, remote_corpus, uninterrupted):
    run_job(*arguments("extract", remote_corpus, f"{bucket}/run"))
    assert_same("extract", f"{bucket}/run", uninterrupted("extract"), tolerance=1e-6)


def test_a_folder_made_in_a_console_is_empty(bucket, object_store):
    object_store.call_s3("put_object", Bucket=bucket.removeprefix("s3://"), Key="made/", Body=b"")
    assert Folder(f"{bucket}/made").names() == []


def test_a_bucket_that_is_not_there_gets_one_line(cli, bucket, corpus):
    status, _, error = cli(*arguments("extract", corpus, f"{bucket}-not/run"))
    assert (status, error.count("\n"), f"{bucket}-not/run" in error) == (1, 1, True)
