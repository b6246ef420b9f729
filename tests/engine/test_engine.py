import dataclasses

import jax
import numpy as np
import pytest

from bert_attn_jax import BertAttnError
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine import step
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction
from bert_attn_jax.engine.forward import Programs
from bert_attn_jax.engine.reducer import Needs, Reducer
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.settings.common import ModelSettings

SENTENCES = [
    Sentence(text="The unflappable cat saw the cat"),
    Sentence(text="Hello"),
    Sentence(text="? !"),
    Sentence(text="Who won?", text_pair="Nobody, unsurprisingly"),
    Sentence(text="It rains"),
    Sentence(text="COVID-19 isn't over"),
    Sentence(text="One more makes seven"),
]
EVERYTHING = Needs((1, 2), (1, 2), (0, 1, 2))


@pytest.fixture(scope="module")
def sequences(small_model):
    return Aligner(small_model, ModelSettings()).encode(SENTENCES)


@pytest.fixture(scope="module")
def alone(small_model, sequences):
    """Each sequence's attention and hidden states from the plain forward pass, with no batch."""

    @jax.jit
    def forward(ids, ones_from, length):
        place = jax.numpy.arange(24)
        return small_model.encoder(ids, (place >= ones_from).astype(int), place < length)

    results = []
    for sequence in sequences:
        n = len(sequence.ids)
        maps, hidden = forward(np.pad(sequence.ids, (0, 24 - n)), sequence.ones_from, n)
        results.append((np.asarray(maps)[:, :, :n, :n], np.asarray(hidden)[:, :n]))
    return results


def by_sequence(model, sequences, reducer, devices=4, platform=None, **settings):
    engine = Engine(model, ModelSettings(**settings), jax.local_devices()[:devices], platform)
    found = {
        sequence.index: {
            name: np.array(each[slot])
            for name, each in batch.outputs[0].items()
            if each is not None
        }
        for batch in engine.run(sequences, [reducer])
        for slot, sequence in enumerate(batch.sequences)
    }
    return [found[sequence.index] for sequence in sequences]


@pytest.mark.parametrize(
    ("devices", "platform", "batch_tokens"),
    [(1, "cpu", None), (4, "cpu", None), (4, "cpu", 16), (2, "tpu", None)],
)
def test_batches_and_devices_change_nothing(
    small_model, sequences, alone, devices, platform, batch_tokens
):
    reducer = Extraction(EVERYTHING, "token", "mean", "float32")
    results = by_sequence(
        small_model, sequences, reducer, devices, platform, batch_tokens=batch_tokens
    )
    for ours, (attention, hidden) in zip(results, alone, strict=True):
        np.testing.assert_allclose(ours["attention"], attention, atol=1e-5)
        np.testing.assert_allclose(ours["hidden"], hidden, atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "platform"),
    [
        ("mean", "cpu"),
        ("first", "cpu"),
        ("mean", "gpu"),
        pytest.param("first", "tpu", marks=pytest.mark.slow),
    ],
)
def test_word_pooling_equals_a_loop(small_model, sequences, alone, pooling, platform):
    reducer = Extraction(Needs((2,), (2,), (1,)), "word", pooling, "float32")
    results = by_sequence(small_model, sequences, reducer, platform=platform)
    for sequence, ours, (attention, hidden) in zip(sequences, results, alone, strict=True):
        groups = np.split(np.arange(len(sequence.ids)), np.cumsum(sequence.row_sizes)[:-1])
        for row, source in enumerate(groups):
            np.testing.assert_allclose(ours["hidden"][0, row], hidden[1, source].mean(0), atol=1e-5)
            rows = attention[1, 1, source if pooling == "mean" else source[:1]]
            expected = [rows[:, target].sum(axis=1).mean() for target in groups]
            np.testing.assert_allclose(ours["attention"][0, 0, row], expected, 0, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("words", "most"), [(6, 1 / 8), (120, 1)])
def test_an_accelerator_sends_few_of_a_bins_empty_entries(small_model, words, most):
    random = np.random.default_rng(0)
    texts = [Sentence(words=tuple(random.choice(["a", "dog", "ran"], words))) for _ in range(32)]
    sequences = Aligner(small_model, ModelSettings()).encode(texts)
    reducer = Extraction(Needs((1,), (1, 2)), "token", "mean", "float32")
    engine = Engine(small_model, ModelSettings(batch_tokens=256), jax.local_devices()[:1], "gpu")
    batch = next(engine.planner([reducer]).batches(sequences))
    (sent,) = engine.submit(batch.arrays, [reducer]).result().found[0]["attention"]
    assert sent.size <= most * 2 * batch.shape.bins * batch.shape.length**2
    far, near = (
        by_sequence(small_model, sequences, reducer, 2, platform, batch_tokens=256)
        for platform in ("gpu", "cpu")
    )
    for one, other in zip(far, near, strict=True):
        np.testing.assert_allclose(one["attention"], other["attention"], atol=1e-5)


def test_norm_weighting_equals_a_loop(small_model, sequences, alone):
    reducer = Extraction(Needs((2,), (2,), value_norms=True), "token", "mean", "float32")
    ours = by_sequence(small_model, sequences, reducer)[0]["attention"][0, 0]
    attention, hidden = alone[0]
    block = small_model.encoder.blocks[1]
    values = hidden[1] @ np.asarray(block.value.weight[...]).T + np.asarray(block.value.bias[...])
    output = np.asarray(block.output.weight[...])
    weighted = attention[1, 1] * [np.linalg.norm(output[:, 64:] @ v[64:]) for v in values]
    n = len(values)
    np.testing.assert_allclose(ours[:n, :n], weighted / weighted.sum(1, keepdims=True), atol=1e-5)


@dataclasses.dataclass(frozen=True)
class Counting(Reducer):
    def labels(self, sequence):
        return {"index": np.full(len(sequence.ids), sequence.index, np.float32)}

    def reduce(self, bin_, maps, labels):
        received = maps.attention.sum(axis=1)
        ones = jax.numpy.ones_like(received)
        return {
            "words": bin_.sum_by_slot(ones * bin_.is_word[None]),
            # 0/0 in empty slots, which must not reach the host's results.
            "mean": bin_.sum_by_slot(received) / bin_.lengths[None],
            "index": bin_.sum_by_slot(ones * labels["index"][None]) / bin_.lengths[None],
        }


def test_inputs_that_share_a_bin_get_their_own_results(small_model, sequences):
    results = by_sequence(small_model, sequences, Counting(Needs((1,), (1, 2))), devices=1)
    for sequence, found in zip(sequences, results, strict=True):
        assert found["words"].tolist() == [[len(sequence.words)] * 2]
        assert found["index"].tolist() == [[sequence.index] * 2]
        np.testing.assert_allclose(found["mean"], [[1, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("needs", "whole"),
    [
        (Needs((1,), (1,)), [False]),
        (Needs((2,), (1,)), [True, False]),
        (Needs(hidden_layers=(0,)), []),
        (Needs((1,), (1,), (2,)), [True, True]),
    ],
)
def test_nothing_is_computed_past_what_is_asked(small_model, sequences, monkeypatch, needs, whole):
    call, seen = Programs.call, []

    def watched(programs, function, *arguments, **more):
        if function is step.layer:
            seen.append(bool(arguments[-1].all()))
        return call(programs, function, *arguments, **more)

    monkeypatch.setattr(Programs, "call", watched)
    by_sequence(small_model, sequences, Extraction(needs, "token", "mean", "float32"))
    assert seen == whole


@pytest.fixture
def compilations():
    """Those of any thread, found in the cache on disk or not. jax.log_compiles sees one thread."""
    seen = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_another_checkpoint_compiles_nothing(small_model, sequences, compilations):
    reducer = Extraction(EVERYTHING, "token", "mean", "float32")
    first, other = by_sequence(small_model, sequences, reducer), small_model.randomized()
    compilations.clear()
    second = by_sequence(other, sequences, reducer)
    assert compilations == []
    assert np.abs(first[0]["attention"] - second[0]["attention"]).max() > 0.1

    # The control: a reducer that is new to this process is seen to compile.
    class Unseen(Counting):
        pass

    by_sequence(other, sequences, Unseen(Needs((1,), (1,))))
    assert any("layer" in name for name in compilations)


def test_bfloat16_is_close_but_not_the_same(small_model, sequences, alone):
    reducer = Extraction(EVERYTHING, "token", "mean", "float32")
    ours = by_sequence(small_model, sequences, reducer, precision="bfloat16")[0]["attention"]
    n = len(sequences[0].ids)
    assert 1e-4 < np.abs(ours[:, :, :n, :n] - alone[0][0]).max() < 0.05


def test_a_small_memory_budget_makes_small_batches(small_model, sequences):
    engine = Engine(small_model, ModelSettings(memory_gb=0.001), jax.local_devices()[:1])
    batches = list(engine.run(sequences[:1] * 40, [Counting(Needs((1,), (1,)))]))
    assert len(batches) > 3
    assert sum(len(batch.outputs[0]["words"]) for batch in batches) == 40


@pytest.mark.parametrize(
    ("block", "damaged", "needs"),
    [
        (0, "expand", EVERYTHING),
        (0, "value", Needs((2,), (1,))),
        (1, "key", Needs((2,), (1,))),
        (1, "value", Needs((2,), (1, 2), value_norms=True)),
        (1, "contract", EVERYTHING),
    ],
)
def test_diverged_weights_are_an_error_not_a_result(small_model, sequences, block, damaged, needs):
    model = small_model.randomized()
    bias = getattr(model.encoder.blocks[block], damaged).bias
    bias[...] = bias[...].at[5].set(np.nan)
    with pytest.raises(BertAttnError, match="NaN"):
        by_sequence(model, sequences, Extraction(needs, "token", "mean", "float32"))


def test_needs_are_checked_on_the_host(small_model):
    with pytest.raises(BertAttnError, match="range 1 to 2"):
        Engine(small_model, ModelSettings()).check([Counting(Needs((3,), (1,)))])
    with pytest.raises(BertAttnError, match="no language-model head"):
        Engine(small_model.randomized(), ModelSettings()).check([Counting(Needs(gradients=True))])
