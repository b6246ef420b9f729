"""Decoders and windowed models, beside plain loops, for which a zero weight is forbidden."""

import csv
import json
from collections import Counter, defaultdict
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import entropy

from bert_attn_jax import analyze
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.numbering import parse_head
from bert_attn_jax.results.attention import DIRECTIONS
from bert_attn_jax.settings.attention import AnalyzeSettings
from tests.analyses import plain
from tests.analyses.test_against_loops import laid_out_for, masking
from tests.model.architectures import network_class

QUIET = {"report": False, "progress": False}
CASES = {
    "a decoder with windows": ("qwen2", "cpu", {}),
    "an encoder with windows": ("modernbert", "gpu", {"pooling": "first", "batch_tokens": 384}),
    "a decoder with no opening token": (
        *("llama", "cpu"),
        {"opening_token": False, "weighting": "norm", "pack": True, "clitics": True},
    ),
}


def leftward(activations):
    return jnp.tril(activations.word_attention(), k=-1).sum(axis=(2, 3))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[pytest.mark.slow] * bool(at)) for at, name in enumerate(CASES)
    ],
)
def case(request, architecture, treebank, tmp_path_factory):
    family, platform, settings = CASES[request.param]
    model, folder = architecture(family), tmp_path_factory.mktemp("masked")
    settings = settings | {"model": model, "window_length": 64, "pack_length": 64, "min_count": 5}
    settings |= {"max_length": 64, "analyses": "surface,distances,syntax,coreference,reach"}
    # A user's function has batches of its own shape, which take a while to compile.
    settings["custom"] = leftward if settings.get("pack") else None
    with laid_out_for(platform):
        results = analyze(treebank, folder, **settings, **QUIET)
    setup = Setup(AnalyzeSettings(treebank, folder, **settings), model, open_corpus(treebank))
    single, pooling = plain.PlainModel(model, 64), setup.settings.pooling

    def with_maps(inputs):
        kept = [one for one in setup.aligner.encode(list(inputs.items())) if hasattr(one, "ids")]
        return [(one, single.attention(one, setup.settings.weighting)) for one in kept]

    def by_word(inputs):
        return [(one, plain.by_word(maps, one, pooling)) for one, maps in with_maps(inputs)]

    return SimpleNamespace(
        **{"results": results, "folder": folder, "model": model, "settings": setup.settings},
        inputs=with_maps(setup.sentences_or_packs),
        sentences=by_word(setup.sentences),
        windows=by_word(setup.windows),
    )


def rows(folder, name):
    return list(csv.DictReader((folder / name).read_text("utf-8").splitlines()))


def test_surface(case):
    result, causal = case.results["surface"], case.model.config.causal
    each = defaultdict(list)
    for sequence, maps in case.inputs:
        size, even = maps.shape[-1], (maps > 0) / (maps > 0).sum(axis=-1, keepdims=True)
        kinds = plain.classes(sequence, case.model.tokenizer)
        found = {str(k): np.trace(maps, k, 2, 3) / size for k in range(-5, 6)}
        for name in ("cls", "punctuation", *["sep"] * (not causal)):
            found[name] = maps[..., kinds == name].sum(axis=(2, 3)) / size
        for prefix, its in (("", maps), ("even ", even[:, 0])):
            found[f"{prefix}entropy"] = entropy(its, axis=-1).mean(axis=-1)
            found[f"{prefix}cls_entropy"] = entropy(its[..., 0, :], axis=-1)
            if causal and size > 1:
                found[f"{prefix}sink"] = its[..., 1:, 0].mean(axis=-1)
        for name, values in found.items():
            each[name].append(values)
    ours = result | result["offsets"]
    ours |= {f"even {name}": values for name, values in result["uniform_by_layer"].items()}
    for name, values in each.items():
        np.testing.assert_allclose(ours[name], np.mean(values, axis=0), atol=1e-5, err_msg=name)
    assert result["uniform_entropy"] == pytest.approx(np.mean(each["even entropy"]), 1e-5)
    assert ("sink" in result) == causal
    if causal:
        assert result["sink_heads"] == (np.mean(each["sink"], axis=0) > 0.5).sum()
        assert result["sep"] is result["sep_to_sep"] is result["intervals"]["other_to_sep"] is None
        row = rows(case.folder, "surface.csv")[1]
        assert (row["sep"], float(row["sink"])) == ("", result["sink"][0][1])


def test_reach_distances_and_a_users_function(case):
    sizes = np.array([maps.shape[-1] for _, maps in case.inputs])
    gaps = [abs(np.subtract.outer(range(size), range(size))) / size for size in sizes]
    reach = [
        (maps * its).sum(axis=(2, 3)) for (_, maps), its in zip(case.inputs, gaps, strict=True)
    ]
    found = case.results["reach"]["means"]["distance"]
    np.testing.assert_allclose(found, np.mean(reach, axis=0), rtol=1e-5)
    sums = sum(plain.summed_divergences(maps) for _, maps in case.inputs)
    np.testing.assert_allclose(
        case.results["distances"]["divergence"], sums / sizes.sum(), atol=1e-5
    )
    if own := case.results.get("custom_leftward"):
        left = [np.tril(plain.by_word(m, one), -1).sum(axis=(2, 3)) for one, m in case.inputs]
        np.testing.assert_allclose(own["means"]["value"], np.mean(left, axis=0), rtol=1e-5)


def test_syntax_and_its_ceilings(case):
    result, sentences = case.results["syntax"], [one.sentence for one, _ in case.sentences]

    def accuracies(predictions):
        counts, hits, _ = plain.syntax(sentences, predictions, case.settings.clitics)
        return {name: hits[name] / counts[name] for name in result["table"]}

    def oracle(sentence, maps):
        """Chooses the right parent wherever it may. A clitic answers for its possessor."""
        found = np.full((2, *maps.shape[:3]), -1)
        for word, parent in enumerate(sentence.heads):
            moves = case.settings.clitics and sentence.words[word + 1 : word + 2] == ("'s",)
            if parent and parent - 1 != (asked := word + moves):
                may = np.stack([maps[..., asked, parent - 1], maps[..., parent - 1, asked]]) > 0
                found[..., word] = np.where(may, parent, -1)
        return found

    expected = accuracies([plain.parents(maps) for _, maps in case.sentences])
    counts, best, _ = plain.syntax(sentences, [oracle(s.sentence, m) for s, m in case.sentences])
    listed = {row["relation"]: row for row in rows(case.folder, "syntax.csv")}
    for name, row in (result["relations"] | result["other_relations"]).items():
        tables, ceilings = (
            [result["table"][name][way] for way in DIRECTIONS],
            best[name] / counts[name],
        )
        np.testing.assert_allclose([one["accuracy"] for one in tables], expected[name], atol=1e-6)
        np.testing.assert_allclose([one["ceiling"] for one in tables], ceilings[..., 0], atol=1e-6)
        at = DIRECTIONS.index(row["direction"]), *parse_head(row["head"])
        assert float(listed[name]["ceiling"]) == row["ceiling"] == pytest.approx(ceilings[at], 1e-5)
    assert np.min(best["all"]) < 0.8 * counts["all"]

    by_line = {one.sentence.line: maps for one, maps in case.sentences}
    for example in json.loads((case.folder / "syntax_examples.json").read_text())["sentences"]:
        chosen = np.maximum(plain.parents(by_line[example["line"]]) - 1, -1)
        if case.settings.clitics and "'s" in example["words"]:
            clitic = example["words"].index("'s")
            chosen[..., clitic - 1] = chosen[..., clitic]
        found = [example["predictions"][way] for way in DIRECTIONS]
        assert found == chosen.reshape(2, -1, len(example["words"])).tolist()


def test_coreference_and_its_ceilings(case):
    result = case.results["coreference"]
    scored = [
        anaphor
        for one, maps in case.windows
        for anaphor in plain.coreference(maps, one.sentence.fields["mentions"])
    ]
    assert result["count"] == {"all": len(scored)} | {
        kind: Counter(one["type"] for one in scored)[kind] for kind in list(result["count"])[1:]
    }
    reachable = np.mean([one["reachable"] for one in scored], axis=0)[:, 0]
    assert (reachable.min() < 1) == ("attention_windows" in result)
    for system in ("earlier_words", "earlier_mentions"):
        table, expected = result["table"][system]["all"], [one[system] for one in scored]
        np.testing.assert_allclose(table["accuracy"], np.mean(expected, axis=0), 1e-5)
        np.testing.assert_allclose(table.get("ceiling", 1), reachable, 1e-5)


def test_a_decoders_pack_is_its_sentences_joined_by_spaces(architecture, tmp_path):
    # With a space before it, "Z" takes two pieces, and "the" one in place of two.
    model, lines = architecture("gpt2"), ["Z", "Z", "Z", "Z", "the", "the", "the", "Z"]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    settings = AnalyzeSettings(tmp_path / "a.txt", tmp_path, pack=True, pack_length=7)
    setup = Setup(settings, model, open_corpus(settings.input))
    packs = setup.aligner.encode(list(setup.packs.items()))
    encode = model.tokenizer.backend.encode
    assert [one.ids for one in packs] == [encode(t).ids for t in ("Z Z Z", "Z the the the Z")]
    assert not any(one.sentence.notes for one in packs)


def pytorch_importance(family, model, sequences):
    import torch

    network = network_class(family).from_pretrained(model.name, attn_implementation="eager")
    means = defaultdict(list)
    for sequence in sequences:
        ids = torch.tensor([sequence.ids])
        labels = ids if model.config.causal else torch.tensor([sequence.targets])
        output = network(ids, labels=labels.masked_fill(labels < 0, -100), output_attentions=True)
        sizes = torch.cat(torch.autograd.grad(output.loss, output.attentions)).abs().numpy()
        counts = (torch.cat(output.attentions) > 0).numpy()
        if model.config.causal:
            assert not sizes[:, :, -1].any()
            counts[:, :, [0, -1]] = False
        kinds = plain.classes(sequence, model.tokenizer)
        for name in set(kinds):
            if (cells := counts & (kinds == name)).any():
                means[name].append((sizes * cells).sum(axis=(2, 3)) / cells.sum(axis=(2, 3)))
    return {name: np.mean(values, axis=0) for name, values in means.items()}


@pytest.mark.torch
@pytest.mark.parametrize(
    ("family", "opens"), [("qwen2", True), ("gpt2", False), ("modernbert", True)]
)
def test_importance_agrees_with_autograd(family, opens, architecture, tmp_path):
    model, path = architecture(family), tmp_path / "text.txt"
    path.write_text("the cat, they say, sat.\nthe dog.\n, no\na\n")
    settings = {"model": model, "analyses": "importance", "opening_token": opens, **QUIET}
    result = analyze(path, tmp_path / "out", **settings)["importance"]
    aligner = Setup(AnalyzeSettings(path, tmp_path, **settings), model, ()).aligner
    sequences = [one for one in aligner.encode(list(open_corpus(path))) if len(one.ids) > 1]
    if model.config.causal:
        assert result["predicted_pieces"] == sum(len(one.ids) - 1 for one in sequences)
    else:
        sequences = list(map(masking(model), sequences))
    assert (result["inputs"], bool(result["skipped_inputs"])) == (3 + opens, not opens)
    expected = pytorch_importance(family, model, sequences)
    assert {name for name, values in result["by_head"].items() if values} == set(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(result["by_head"][name], values, rtol=1e-3)
