"""Whole runs, on padded batches over four devices, beside plain loops over single inputs."""

import functools
import itertools
import json
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from bert_attn_jax import analyze, attend
from bert_attn_jax.analyses.importance import Masking
from bert_attn_jax.analyses.inputs import packs, windows
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.numbering import head_name, parse_head
from bert_attn_jax.results.attention import DIRECTIONS
from bert_attn_jax.runs import run
from bert_attn_jax.settings.common import TokenSettings
from tests.analyses import plain

ACCELERATOR_BATCHES = {"tpu": 256, "gpu": 384}


def laid_out_for(platform):
    """The CPU runs an accelerator's batches and programs as well as its own."""
    return mock.patch.object(run, "Engine", functools.partial(Engine, platform=platform))


@pytest.fixture(
    scope="module",
    params=[
        "defaults",
        "every other setting",
        *(pytest.param(platform, marks=pytest.mark.slow) for platform in ACCELERATOR_BATCHES),
    ],
)
def case(request, analyzed, treebank, small_model, miniature):
    if request.param == "defaults":
        model, settings = small_model, {}
    else:
        model = miniature("roberta")
        settings = {"model": model, "weighting": "norm", "pooling": "first", "clitics": True}
        settings |= {"pack": True, "pack_length": 48, "window_length": 48, "examples": 0}
        settings["analyses"] = ("surface", "reach", "distances", "syntax", "coreference")
    if tokens := ACCELERATOR_BATCHES.get(request.param):
        settings["batch_tokens"] = tokens
    with laid_out_for(request.param if tokens else "cpu"):
        results, _ = analyzed(**settings)
    aligner, single = Aligner(model, TokenSettings()), plain.PlainModel(model)
    corpus = list(open_corpus(treebank))

    def with_maps(items):
        weighting = settings.get("weighting")
        return [(one, single.attention(one, weighting)) for one in aligner.encode(list(items))]

    sentences, count = with_maps(corpus), aligner.count_pieces
    return SimpleNamespace(
        results=results,
        model=model,
        settings=settings,
        pooling=settings.get("pooling", "mean"),
        sentences=sentences,
        inputs=with_maps(packs(corpus, count, 44, seed=0)) if settings else sentences,
        windows=with_maps(windows(corpus, count, settings.get("window_length", 32) - 2)),
    )


def test_surface(case):
    result = case.results["surface"]
    each = [plain.surface(m, plain.classes(one, case.model.tokenizer)) for one, m in case.inputs]
    assert result["inputs"] == len(each)
    assert result["pieces"] == sum(len(one.ids) for one, _ in case.inputs)
    for name in each[0]:
        expected = np.mean([values[name] for values in each], axis=0)
        np.testing.assert_allclose((result | result["offsets"])[name], expected, atol=1e-5)
    for name, bounds in result["intervals"].items():
        error = np.std([values[name] for values in each], axis=0) / np.sqrt(len(each))
        width = np.subtract(bounds["high"], bounds["low"])
        np.testing.assert_allclose(width, 2 * 1.96 * error, rtol=0.2)


def test_reach(case):
    def of_input(maps):
        size = maps.shape[-1]
        pairs = itertools.product(range(size), repeat=2)
        return sum(maps[..., i, j] * abs(i - j) for i, j in pairs) / size

    expected = np.mean([of_input(maps) for _, maps in case.inputs], axis=0)
    np.testing.assert_allclose(case.results["reach"]["means"]["distance"], expected, rtol=1e-5)


def test_distances(case):
    result = case.results["distances"]
    sums = np.array([plain.summed_divergences(maps) for _, maps in case.inputs])
    sizes = np.array([len(one.ids) for one, _ in case.inputs])
    np.testing.assert_allclose(result["divergence"], sums.sum(axis=0) / sizes.sum(), atol=1e-5)
    draws = np.random.default_rng(0).integers(len(sizes), size=(2000, len(sizes)))
    resampled = sums[draws].sum(axis=1) / sizes[draws].sum(axis=1)[:, None, None]
    np.testing.assert_allclose(
        result["interval_half_width"], 1.96 * resampled.std(axis=0), rtol=0.1
    )


def test_syntax(case):
    result = case.results["syntax"]
    counts, hits, offset_hits = plain.syntax(
        [one.sentence for one, _ in case.sentences],
        [plain.parents(plain.by_word(maps, one, case.pooling)) for one, maps in case.sentences],
        clitics=case.settings.get("clitics", False),
    )
    shown = {name for name, count in counts.items() if count >= 10} - {"root", "punct"}
    assert set(result["relations"]) == shown
    assert set(result["other_relations"]) == set(counts) - shown - {"root"}
    for name, row in (result["relations"] | result["other_relations"]).items():
        table, accuracy = result["table"][name], hits[name] / counts[name]
        found = [table[direction]["accuracy"] for direction in DIRECTIONS]
        np.testing.assert_allclose(found, accuracy, atol=1e-6)
        baselines = {str(k): n / counts[name] for k, n in offset_hits[name].items()}
        assert table["offsets"] == pytest.approx(baselines, abs=1e-6)
        direction, *best = min(np.argwhere(accuracy == accuracy.max()).tolist())
        assert (row["head"], row["direction"]) == (head_name(*best), DIRECTIONS[direction])
        assert row["baseline_offset"] == int(max(baselines, key=baselines.get))
        assert (row["count"], row["accuracy"]) == (
            counts[name],
            pytest.approx(accuracy.max(), 1e-5),
        )
    overall = result["relations"]["all"]
    assert overall["interval"][0] < overall["accuracy"] < overall["interval"][1]
    assert sum(head["folds"] for head in overall["held_out"]["heads"]) == 5


def test_coreference(case):
    result = case.results["coreference"]
    scored = [
        anaphor
        for one, maps in case.windows
        for anaphor in plain.coreference(
            plain.by_word(maps, one, case.pooling), one.sentence.fields["mentions"]
        )
    ]
    assert result["windows"] == len(case.windows)
    assert result["documents"] == len({one.sentence.document for one, _ in case.windows})
    for kind, count in result["count"].items():
        its = [anaphor for anaphor in scored if kind in ("all", anaphor["type"])]
        assert count == len(its)
        if not its:
            assert result["nearest"][kind] is None
            continue
        assert result["nearest"][kind] == pytest.approx(np.mean([a["nearest"] for a in its]), 1e-5)
        for system in ("earlier_words", "earlier_mentions"):
            expected = np.mean([anaphor[system] for anaphor in its], axis=0)
            np.testing.assert_allclose(result["table"][system][kind]["accuracy"], expected, 1e-5)
            overall = np.mean([anaphor[system] for anaphor in scored], axis=0)
            best = np.unravel_index(overall.argmax(), overall.shape)
            assert result[system]["head"] == head_name(*best)
            assert result[system][kind] == pytest.approx(expected[best], 1e-5)


def test_examples_show_what_the_model_does(analyzed, treebank, small_model):
    results, folder = analyzed()
    single, aligner = plain.PlainModel(small_model), Aligner(small_model, TokenSettings())
    corpus = list(open_corpus(treebank))
    by_line = {
        name: {one.sentence.line: one for one in aligner.encode(items)}
        for name, items in [
            ("sentence", corpus),
            ("window", list(windows(corpus, aligner.count_pieces, 30))),
        ]
    }

    def word_maps(unit, example):
        sequence = by_line[unit][example["line"]]
        assert list(sequence.words) == example["words"]
        return plain.by_word(single.attention(sequence), sequence)

    def read(name):
        return json.loads((folder / f"{name}_examples.json").read_text("utf-8"))

    for example in read("surface")["examples"]:
        maps = single.attention(by_line["sentence"][example["line"]])
        for head, shown in example["attention"].items():
            np.testing.assert_allclose(shown, maps[parse_head(head, 2, 2)], atol=1e-4)

    syntax, coreference = read("syntax"), read("coreference")
    assert {p["relation"] for p in syntax["panels"]} == set(results["syntax"]["relations"]) - {
        "all"
    }
    for example in syntax["sentences"]:
        expected = np.maximum(plain.parents(word_maps("sentence", example)) - 1, -1)
        found = [example["predictions"][direction] for direction in DIRECTIONS]
        assert found == expected.reshape(2, 4, -1).tolist()
    for example in coreference["windows"]:
        maps = word_maps("window", example).reshape(4, len(example["words"]), -1)
        expected = [[m[a["word"], : a["word"]].argmax() for a in example["anaphors"]] for m in maps]
        assert example["predictions"]["earlier_words"] == expected
    for unit, shown in [("sentence", syntax), ("window", coreference)]:
        for panel in shown["panels"]:
            assert len(panel["examples"]) == 2
            for example in panel["examples"]:
                maps = word_maps(unit, shown[f"{unit}s"][example[unit]])
                inner = np.array(example["attention"])[1:-1, 1:-1]
                np.testing.assert_allclose(inner, maps[parse_head(panel["head"], 2, 2)], atol=1e-4)


def masking(model, seed=0):
    tokenizer = model.tokenizer
    ordinary = [i for i in range(len(tokenizer.vocabulary)) if i not in tokenizer.special_ids]
    return Masking(tokenizer.mask_id, np.array(ordinary), seed)


def test_masking_is_berts(treebank, small_model):
    aligner, mask = Aligner(small_model, TokenSettings()), masking(small_model)
    pair = next(iter(packs(open_corpus(treebank), aligner.count_pieces, 100, seed=0)))
    fates = []
    for sequence in aligner.encode([pair] * 400):
        masked = mask(sequence)
        before, after, targets = map(np.array, (sequence.ids, masked.ids, masked.targets))
        chosen = targets >= 0
        assert chosen.sum() == round(0.15 * (len(before) - 3))
        assert (targets[chosen] == before[chosen]).all()
        assert (after[~chosen] == before[~chosen]).all()
        assert small_model.tokenizer.special_ids.isdisjoint(targets[chosen])
        fates += np.where(after == mask.mask_id, 0, np.where(after == before, 1, 2))[
            chosen
        ].tolist()
    np.testing.assert_allclose(np.bincount(fates) / len(fates), [0.8, 0.1, 0.1], atol=0.025)
    assert mask(sequence).ids == masked.ids != masking(small_model, seed=1)(sequence).ids


@pytest.mark.parametrize("platform", ["cpu", pytest.param("tpu", marks=pytest.mark.slow)])
def test_importance_agrees_with_finite_differences(miniature, tmp_path, platform):
    model, path = miniature("bert"), tmp_path / "text.txt"
    path.write_text("a, a\na\n")
    with laid_out_for(platform):
        result = analyze(
            path, tmp_path / "out", model=model, analyses="importance", report=False, progress=False
        )["importance"]

    single, step = plain.PlainModel(model), 2e-2
    head = jax.jit(model.encoder.head.__call__)

    def loss(sequence, at, change):
        offsets = np.zeros((*single.grid, plain.LENGTH, plain.LENGTH), np.float32)
        offsets[at] = change
        (piece,) = np.flatnonzero(np.array(sequence.targets) >= 0)
        scores = head(single.run(sequence, offsets)[1][-1, [piece]])
        return -log_softmax(np.float64(scores[0]))[sequence.targets[piece]]

    means = {name: [] for name in result["classes"]}
    sequences = Aligner(model, TokenSettings()).encode(list(open_corpus(path)))
    for sequence in map(masking(model), sequences):
        slopes = np.zeros((*single.grid, len(sequence.ids), len(sequence.ids)))
        for at in np.ndindex(slopes.shape):
            slopes[at] = (loss(sequence, at, step) - loss(sequence, at, -step)) / (2 * step)
        kinds = plain.classes(sequence, model.tokenizer)
        for name in set(kinds):
            means[name].append(abs(slopes[..., kinds == name]).mean(axis=(2, 3)))
    assert (result["inputs"], result["masked_pieces"], len(means["punctuation"])) == (2, 2, 1)
    for name, values in means.items():
        np.testing.assert_allclose(result["by_head"][name], np.mean(values, axis=0), rtol=5e-3)
        np.testing.assert_allclose(
            result["by_layer"][name], np.mean(values, axis=(0, 2)), rtol=5e-3
        )


@pytest.mark.parametrize("platform", ["cpu", pytest.param("tpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("count", [1, 9])
def test_a_users_function_never_sees_an_empty_input(small_model, tmp_path, platform, count):
    path, lengths = tmp_path / "text.txt", set()
    path.write_text("a b c d e f g\n" * (count - 1) + "a b\n")

    def own(seen):
        jax.debug.callback(lambda length: lengths.add(int(length)), seen.length)
        return seen.length

    settings = {"analyses": [], "custom": own, "report": False, "progress": False}
    with laid_out_for(platform):
        result = analyze(path, tmp_path / "out", model=small_model, **settings)["custom_own"]
    jax.effects_barrier()
    assert result["means"]["value"] == pytest.approx((9 * (count - 1) + 4) / count)
    assert min(lengths) == 4


@pytest.mark.parametrize("platform", ["cpu", pytest.param("tpu", marks=pytest.mark.slow)])
def test_a_users_function_sees_the_hidden_states(small_model, tmp_path, platform):
    lines = ["the unflappable cat sat", "dogs bark", "a"]
    (tmp_path / "text.txt").write_text("\n".join(lines))

    def own(seen):
        return {"pieces": seen.hidden.sum(axis=1), "first_word": seen.word_hidden()[-1, 1]}

    def width(seen):
        return seen.hidden.shape[-1]

    settings = {"analyses": [], "custom": [own, width], "report": False, "progress": False}
    with laid_out_for(platform):
        results = analyze(tmp_path / "text.txt", tmp_path / "out", model=small_model, **settings)
    states = [attend(line, model=small_model, hidden_layers="0-2").hidden for line in lines]
    means = results["custom_own"]["means"]
    pieces = np.mean([one.sum(axis=1) for one in states], axis=0)
    np.testing.assert_allclose(means["pieces"], pieces, atol=1e-4)
    first_word = np.mean([one[-1, 1] for one in states], axis=0)
    np.testing.assert_allclose(means["first_word"], first_word, atol=1e-4)
    assert results["custom_width"]["means"]["value"] == 128
