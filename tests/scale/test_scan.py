"""A corpus is read once, by one process, and its chunks reach the others intact."""

import bz2
import errno
import gzip
import hashlib
import json
import re
import tempfile

import pytest

from bert_attn_jax import BertAttnError
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.distributed import hosts
from bert_attn_jax.distributed.parcels import Parcels
from bert_attn_jax.distributed.shares import EVERYTHING, WHOLE_RUN, Role, Share
from bert_attn_jax.files import Folder
from bert_attn_jax.pipelines import extract
from bert_attn_jax.runs.scan import scan_corpus
from bert_attn_jax.sample import SAMPLE_PATH
from bert_attn_jax.settings.attention import ExtractSettings
from tests.scale.processes import job, run_job
from tests.scale.runs import arguments, hidden_files, write_treebank
from tests.scale.test_resuming import before_call, raising


def scanned(path, role=WHOLE_RUN, **settings):
    settings = ExtractSettings(path, "unused", **settings)
    corpus = open_corpus(path, settings)
    return corpus, scan_corpus(corpus, settings, role)


def test_the_spool_gives_back_every_annotation():
    corpus, scan = scanned(SAMPLE_PATH, chunk_size=2000)
    assert len(scan.chunks.extents) > 2
    assert list(scan.chunks) == list(corpus)


@pytest.mark.parametrize(
    ("role", "kept"), [(Role(), [0, 1, 2]), (Role(Share(0, 2)), [0, 2]), (Role(is_merge=True), [])]
)
def test_only_the_chunks_to_be_done_here_are_kept(tmp_path, role, kept):
    # A line counts with its ending, and as 16 characters at least.
    (tmp_path / "in.txt").write_text("\n".join(["a", "b" * 20, "c" * 40, "d"]))
    chunks = scanned(tmp_path / "in.txt", role, chunk_size=32)[1].chunks
    assert (chunks.extents, chunks.numbers) == ([[0, 2, 37], [2, 1, 41], [3, 1, 16]], kept)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress])
def test_the_scan_hashes_a_file_as_it_is_stored(tmp_path, compress):
    path = tmp_path / "in.txt"
    path.write_bytes(stored := compress(b"".join(b"%d boats\n" % n**3 for n in range(40_000))))
    expected = {"path": str(path), "bytes": len(stored)}
    expected["sha256"] = hashlib.sha256(stored).hexdigest()
    stopped_early = open_corpus(path)
    next(iter(stopped_early))
    assert stopped_early.fingerprint() == [expected]
    corpus, _ = scanned(path)
    path.unlink()
    assert corpus.fingerprint() == [expected]


def test_reading_with_a_gap_is_not_taken_for_a_hash(tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    source = Source(str(tmp_path / "file"))
    with source.stored() as file:
        file.read(2)
        file.seek(5)
        file.read()
    assert source.fingerprint["sha256"] == hashlib.sha256(b"0123456789").hexdigest()


def test_an_input_that_changes_after_the_scan_is_refused(cli, tmp_path, monkeypatch):
    corpus = write_treebank(tmp_path / "in.conllu")
    before_call(monkeypatch, extract, "start_run", 0, lambda: write_treebank(corpus, 3))
    status, _, error = cli(*arguments("extract", corpus, tmp_path / "out"))
    assert (status, "changed while it was being read" in error) == (1, True)
    assert not (tmp_path / "out").exists()


def test_a_full_temporary_folder_is_named(cli, corpus, tmp_path, monkeypatch):
    class Full(tempfile.SpooledTemporaryFile):
        def write(self, _):
            raising(OSError(errno.ENOSPC, "No space left on device"))()

    monkeypatch.setattr(tempfile, "TemporaryFile", Full)
    status, _, error = cli(*arguments("extract", corpus, tmp_path))
    assert (status, "Set TMPDIR" in error) == (1, True)


def test_a_parcel_that_was_changed_is_not_unpickled(tmp_path, monkeypatch):
    (tmp_path / "parcel").write_bytes(b"Vchanged\n.")
    sent = [["parcel", hashlib.sha256(b"Vwritten\n.").hexdigest()]]
    monkeypatch.setattr(hosts, "index", lambda: 1)
    monkeypatch.setattr(hosts, "gather", lambda _=None: [sent])
    parcels, received = Parcels(Folder(tmp_path), "extract", EVERYTHING), []
    with pytest.raises(BertAttnError, match="is not what process 0 wrote"):
        parcels.hand_out(list, received.append)
    assert not received
    (tmp_path / "parcel").write_bytes(b"Vwritten\n.")
    parcels.hand_out(list, received.append)
    assert received == ["written"]


def test_a_killed_jobs_parcels_are_removed_and_other_shards_are_left(cli, corpus, tmp_path):
    stale = [".parcel-extract-0-of-1-ab", ".partial-.parcel-extract-1-of-4-cd-01234567"]
    others = [".parcel-analyze-0-of-1-ab", ".parcel-extract-0-of-2-ab"]
    for name in stale + others:
        (tmp_path / name).touch()
    assert cli(*arguments("extract", corpus, tmp_path, "--shard=1/2"))[0] == 0
    assert sorted(path.name for path in tmp_path.glob(".*")) == others


# The command line, which says at its end how many bytes it has read from --input.
COUNTING = """
import atexit, builtins, io, sys
from bert_attn_jax.cli.main import main
path = next(flag for flag in sys.argv if flag.startswith("--input=")).partition("=")[2]
sizes, plain = [], builtins.open
class Counted(io.FileIO):
    def readinto(self, buffer):
        sizes.append(super().readinto(buffer))
        return sizes[-1]
builtins.open = lambda file, *more, **named: (
    io.BufferedReader(Counted(file)) if file == path else plain(file, *more, **named)
)
atexit.register(lambda: print("bytes read:", sum(sizes)))
main()
"""


@pytest.mark.slow
def test_in_a_job_the_first_reads_the_corpus_once_and_the_other_only_its_start(cli, tmp_path):
    corpus = write_treebank(tmp_path / "in.conllu")
    # Comments make it large, and cost the model nothing.
    corpus.write_text(corpus.read_text().replace("\n1\t", f"\n# {'x' * 80_000}\n1\t"))
    size, start = corpus.stat().st_size, 2**19
    assert size > 5 * start

    def command(name):
        return arguments("analyze", corpus, tmp_path / name, "--examples=5", "--min_count=5")

    outputs = run_job(*command("job"), "--workers=1", devices=4, program=("-c", COUNTING))
    first, second = (int(re.search(r"bytes read: (\d+)", output)[1]) for output in outputs)
    assert (size <= first < size + start, 0 < second < start) == (True, True), (first, second)
    assert not hidden_files(tmp_path / "job", "analyze")
    record = json.loads((tmp_path / "job/analyze.run.json").read_text())
    assert record["identity"]["inputs"]["input"] == [
        hashlib.sha256(corpus.read_bytes()).hexdigest()
    ]
    assert cli(*command("alone"))[0] == 0
    for name in ("surface", "syntax", "coreference", "syntax_examples", "coreference_examples"):
        ours, expected = (
            Folder(tmp_path / run).read_json(f"{name}.json") for run in ("job", "alone")
        )
        assert ours == expected


@pytest.mark.slow
def test_processes_with_different_corpora_are_refused(corpus, tmp_path):
    other = tmp_path / "other.conllu"
    other.write_text(corpus.read_text().replace("cat", "rat"))
    command = [f for f in arguments("extract", corpus, tmp_path / "out") if "--input" not in f]
    with job(*command, each=lambda n: [f"--input={(corpus, other)[n]}"]) as members:
        for member in members:
            assert (member.wait(), "processes of this job differ" in member.output) == (1, True)
