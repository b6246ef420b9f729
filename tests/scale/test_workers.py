"""Worker processes must change nothing but the speed, however a run ends."""

import os
import pickle
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest

from bert_attn_jax import BertAttnError, analyze, extract
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.runs import workers
from bert_attn_jax.runs.ledger import Ledger
from bert_attn_jax.settings.common import ModelSettings
from tests.conftest import SMALL_MODEL
from tests.scale.processes import PATIENCE, started
from tests.scale.runs import PASSES, arguments, assert_same, committed, hidden_files
from tests.scale.test_resuming import before_call, short_of_memory

slow = pytest.mark.slow


@pytest.fixture
def children(monkeypatch):
    """The worker processes that a test starts. None may outlive its run."""
    found, start = [], workers._start
    monkeypatch.setattr(
        workers, "_start", lambda command: found.append(start(command)) or found[-1]
    )
    yield found
    assert found
    assert all(child.returncode is not None for child in found)


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("platform", "devices", "cores", "chunks", "characters", "expected"),
    [
        ("cpu", 4, 64, 1000, 10**9, 0),
        ("gpu", 1, 16, 1000, 10**9, 8),
        ("tpu", 8, 96, 1000, 10**9, 64),
        ("tpu", 8, 8, 1000, 10**9, 7),
        ("gpu", 1, 2, 1000, 10**9, 0),
        ("gpu", 1, 16, 2, 10**7, 0),
        ("gpu", 1, 16, 4, 2 * 10**6, 0),
    ],
)
def test_workers_are_used_where_they_pay(
    monkeypatch, platform, devices, cores, chunks, characters, expected
):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    assert workers.default_workers(platform, devices, chunks, characters, 10**6) == expected


def test_the_workers_results_fit_in_half_of_the_hosts_memory(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 96)
    monkeypatch.setattr(workers, "_host_bytes", lambda: 200 * 10**9)
    # Four batches each, of 0.6 GB of maps from each of eight chips.
    assert workers.default_workers("tpu", 8, 1000, 10**9, 8 * 6 * 10**8) == 5


@pytest.mark.parametrize("keep_mask", [False, True])
def test_a_pickled_aligner_reads_special_tokens_alike_and_leaves_the_weights(
    small_model, keep_mask
):
    sent = pickle.dumps(Aligner(small_model, ModelSettings(model=small_model, keep_mask=keep_mask)))
    (encoded,) = pickle.loads(sent).encode([Sentence(text="[SEP] [MASK]")])
    mask = ["[MASK]"] if keep_mask else ["[", "mask", "]"]
    assert small_model.tokenizer.pieces(encoded.ids) == ["[CLS]", "[", "sep", "]", *mask, "[SEP]"]
    assert len(sent) < 10**6


@slow
@pytest.mark.parametrize(("command", "count"), [("extract", 3), ("analyze", 1), ("analyze", 2)])
def test_any_number_of_workers_gives_the_same_bits(
    cli, corpus, uninterrupted, tmp_path, children, command, count
):
    expected = uninterrupted(command)
    status, _, error = cli(*arguments(command, corpus, tmp_path, f"--workers={count}"))
    assert (status, "tokens/s" in error) == (0, True), error
    assert len(children) == count * len(PASSES[command])
    assert_same(command, tmp_path, expected)
    for name in PASSES[command]:
        assert files_in(tmp_path / name) == files_in(expected / name)


@slow
def test_packs_masking_a_limit_and_a_function_that_cannot_be_pickled(
    small_model, corpus, tmp_path, children
):
    lock = threading.Lock()

    def own(activations):
        with lock:
            return activations.attention[:, :, 0, 0]

    settings = {"analyses": ["surface", "importance"], "custom": [own], "pack": True}
    settings |= {"max_inputs": 20, "max_length": 16, "chunk_size": 160, "report": False}
    results = [
        analyze(corpus, tmp_path / str(count), model=small_model, workers=count, **settings)
        for count in (0, 2)
    ]
    assert results[0] == results[1]
    assert results[1]["custom_own"]["inputs"] == 20


@slow
def test_an_error_in_a_worker_is_the_error_without_workers(small_model, tmp_path, children):
    corpus = tmp_path / "in.jsonl"
    corpus.write_text('{"tokens": ["the"]}\n' * 5 + '{"tokens": ["no such piece"]}\n')
    errors, settings = [], {"model": small_model, "analyses": ["surface"], "examples": 0}
    for count in (0, 1):
        with pytest.raises(BertAttnError, match="not in the model's vocabulary") as raised:
            analyze(corpus, tmp_path / str(count), workers=count, **settings)
        errors.append((type(raised.value), str(raised.value)))
    assert errors[0] == errors[1]


@slow
@pytest.mark.parametrize("mishap", ["a worker is killed", "SIGTERM", "the input changes"])
def test_a_run_that_is_cut_short_says_why_and_resumes(
    cli, corpus, uninterrupted, tmp_path, monkeypatch, children, mishap
):
    expected, folder = uninterrupted("extract"), tmp_path / "out"
    copy = shutil.copy(corpus, tmp_path / "in.conllu")
    action, status, message = {
        "a worker is killed": (lambda: children[0].kill(), 1, "was ended by signal 9"),
        "SIGTERM": (lambda: signal.raise_signal(signal.SIGTERM), 143, "stopped"),
        "the input changes": (lambda: os.utime(copy, (0, 0)), 1, "changed while it was being read"),
    }[mishap]
    with monkeypatch.context() as patch:
        before_call(patch, Ledger, "commit", 1, action)
        ended, _, error = cli(*arguments("extract", copy, folder, "--workers=2"))
    assert (ended, message in error) == (status, True), error
    assert 0 < committed("extract", folder) < committed("extract", expected)
    assert mishap == "a worker is killed" or not hidden_files(folder, "extract")
    assert cli(*arguments("extract", copy, folder))[0] == 0
    assert_same("extract", folder, expected)


@slow
def test_running_out_of_memory_is_retried(
    cli, corpus, uninterrupted, tmp_path, monkeypatch, children
):
    expected = uninterrupted("extract")
    short_of_memory(
        monkeypatch, lambda engine: engine.batch_tokens <= 512 or committed("extract", tmp_path) < 1
    )
    flags = ("--batch_tokens=1024", "--workers=2")
    status, _, error = cli(*arguments("extract", corpus, tmp_path, *flags))
    assert (status, "trying again with --batch_tokens=512" in error) == (0, True)
    assert_same("extract", tmp_path, expected, tolerance=1e-6)


# No main guard. It stops its workers before it dies, so that only the kernel can end them.
UNGUARDED = """
import os, signal, sys, bert_attn_jax
from bert_attn_jax.runs import ledger, workers
print("the script runs", flush=True)
children, start = [], workers._start
workers._start = lambda command: children.append(start(command)) or children[-1]
def die(*_):
    for child in children:
        environment = open(f"/proc/{child.pid}/environ").read().split("\\0")
        print("worker", child.pid, *(one for one in environment if "JAX_PLAT" in one), flush=True)
        child.send_signal(signal.SIGSTOP)
    os.kill(os.getpid(), signal.SIGKILL)
ledger.Ledger.commit = die
os.environ["JAX_PLATFORMS"] = "no such platform"
bert_attn_jax.extract(*sys.argv[1:3], model=sys.argv[3], max_length=16, chunk_size=160, workers=2)
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


@slow
@pytest.mark.skipif(not Path("/proc/self").exists(), reason="looks at processes through /proc")
def test_workers_leave_the_script_and_the_devices_alone_and_die_with_it(corpus, tmp_path):
    program = tmp_path / "script.py"
    program.write_text(f"import sys; sys.path.insert(0, '')\n{UNGUARDED}")
    with started(corpus, tmp_path / "out", SMALL_MODEL, program=(program,)) as run:
        assert run.wait() == -signal.SIGKILL, run.output
        said = [line.split() for line in run.output.splitlines() if line.startswith("worker")]
        assert [words[2:] for words in said] == [["JAX_PLATFORMS=cpu"]] * 2
        deadline = time.monotonic() + PATIENCE / 10
        while any(is_alive(words[1]) for words in said):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert (run.output.count("the script runs"), "Traceback" in run.output) == (1, False)


@slow
def test_what_a_worker_prints_as_it_starts_is_passed_on(
    small_model, corpus, tmp_path, children, monkeypatch, capsys
):
    (tmp_path / "sitecustomize.py").write_text("print('Banner\\nof a site', end='', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"model": small_model, "analyses": ["surface"], "report": False}
    results = [analyze(corpus, tmp_path / str(n), workers=n, **settings) for n in (0, 1)]
    assert results[0] == results[1]
    assert "Banner\nof a site" in capsys.readouterr().err


def test_a_store_in_memory_is_written_by_its_own_process(small_model, tmp_path):
    (tmp_path / "in.txt").write_text("a b\n")
    store = extract(tmp_path / "in.txt", f"memory://{tmp_path.name}", model=small_model, workers=1)
    assert store[0].attention.shape == (2, 2, 4, 4)
