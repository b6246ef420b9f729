import numpy as np
import pytest

from bert_attn_jax import BertAttnError, bench
from bert_attn_jax.benchmarks.contender import Case, Entry, Ratio
from bert_attn_jax.benchmarks.measuring import compare, differences, spread
from bert_attn_jax.benchmarks.processes import CachedProcess
from bert_attn_jax.benchmarks.worker import Worker
from bert_attn_jax.benchmarks.workload import segments_of

CASE = Case("maps", (Entry("ours", "", {}, 1),), tolerances={"attention": 1e-3})


def timed(work, runs):
    return {"work": work, "runs": runs, "rate": spread([work / seconds for seconds in runs])}


def test_a_ratio_is_to_the_fastest_peer_and_round_by_round():
    found = {
        "ours": timed(10, [1, 2, 4]),
        "slow": timed(10, [9, 9, 9]),
        "fast": timed(10, [3, 4, 5]),
    }
    ratio = compare(Ratio("", "ours", ("slow", "fast", "absent")), found)
    assert (ratio["to"], ratio["low"], ratio["median"]) == ("fast", 1.25, 2)
    assert ratio["high"] == pytest.approx(3)


def test_the_interval_of_a_ratio():
    # Ratios of 1, 2 and 4. In powers of two their mean is 1, its error 1/√3, and t is 4.303.
    found = {"ours": timed(1, [1, 1, 1]), "peer": timed(1, [1, 2, 4])}
    ratio = compare(Ratio("", "ours", ("peer",)), found)
    margin = 2 ** (4.303 / 3**0.5)
    assert [ratio["mean"], *ratio["interval"]] == pytest.approx([2, 2 / margin, 2 * margin], 1e-3)


@pytest.mark.parametrize(("cold", "left"), [(True, ["tokenizers"]), (False, ["tokenizers", "xla"])])
def test_a_cold_start_keeps_only_the_tokenizer(cold, left, tmp_path, monkeypatch):
    (tmp_path / "fill.py").write_text(
        "from bert_attn_jax.files import user_cache\n"
        "for kind in ('tokenizers', 'xla'): user_cache(kind).mkdir(exist_ok=True)"
    )
    monkeypatch.chdir(tmp_path)
    process = CachedProcess(["fill"], tmp_path / "out", cold)
    process.run()
    process.tidy()
    assert sorted(folder.name for folder in (tmp_path / "out-cache").iterdir()) == left


def test_a_ratio_across_units():
    # 100 tokens a second at 0.5 GFLOP each, on a device that does 200 GFLOP a second.
    found = {"ours": timed(100, [1]), "matmul": timed(400, [2])}
    assert compare(Ratio("", "ours", ("matmul",), scale=0.5), found)["median"] == 0.25


@pytest.mark.parametrize("theirs", [[0.5, 0.502], [0.5, np.nan], [0.5]])
def test_contenders_that_disagree_are_not_timed(theirs):
    ours = {"attention": np.array([0.5, 0.5])}
    with pytest.raises(BertAttnError, match="peer differs from ours"):
        differences("peer", ours, {"attention": np.array(theirs)}, CASE)


def test_segments_have_exactly_their_length():
    sizes = {"a": 1, "long": 3, "enormous": 40}
    segments = segments_of(sizes.items(), 16, 64, 2)
    assert [sum(sizes.get(word, 1) for word in one["words"]) for one in segments] == [14] * 4


def test_a_worker_reports_its_failure():
    with Worker({}) as worker, pytest.raises(BertAttnError, match="No module named"):
        worker.make("peer", "absent:Class", {})


def test_an_earlier_result_is_not_replaced(tmp_path):
    (tmp_path / "bench.json").write_text('{"format_version": 1, "cases": {}}')
    with pytest.raises(BertAttnError, match="--overwrite"):
        bench(tmp_path)


@pytest.mark.parametrize("name", ["bench.json", "bench.csv"])
def test_a_users_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(BertAttnError, match=f"{name} is in the way"):
        bench(tmp_path, overwrite=True)


def test_weights_that_are_only_in_memory_are_refused(small_model, tmp_path):
    with pytest.raises(BertAttnError, match="only in memory"):
        bench(tmp_path, model=small_model.randomized())
