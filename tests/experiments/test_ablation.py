"""Against a plain loop over single inputs, which scales a head's rows of the output projection."""

import csv
import functools
import json
from collections import defaultdict

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import special, stats

from bert_attn_jax import BertAttnError, ablate, load_model, make_report
from bert_attn_jax.analyses.importance import piece_targets
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine.edits import EditingEngine, Edits
from bert_attn_jax.engine.reducer import Needs
from bert_attn_jax.experiments.head_sets import each_head_alone, named_set
from bert_attn_jax.experiments.losses import loss_of, with_labels
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.results.ablation import finding
from bert_attn_jax.settings.common import ModelSettings
from bert_attn_jax.settings.experiments import AblateSettings
from tests.experiments.conftest import QUIET
from tests.model.tiny import VOCABULARY, write_model

ALONE = each_head_alone(2, 2)


@pytest.fixture(scope="module")
def ablated(small_model, treebank, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablated")
    return ablate(
        treebank, folder, model=small_model, remove="1-2,2-1", prune=True, **QUIET
    ), folder


@pytest.fixture(scope="module")
def masked(small_model, treebank):
    encoded = Aligner(small_model, ModelSettings()).encode(list(open_corpus(treebank)))
    return list(map(piece_targets(small_model, 0), encoded))


@pytest.fixture(scope="module")
def losses_with(small_model, masked):
    """A function from each head's gate to each input's loss. An input has one masked piece."""
    ids, targets = (np.array([getattr(one, key) for one in masked]) for key in ("ids", "targets"))
    graph, state = nnx.split(small_model.encoder)

    @jax.jit
    def scores(state, gates):
        encoder = nnx.clone(nnx.merge(graph, state))
        for block, its in zip(encoder.blocks, gates, strict=True):
            block.output.weight[...] = block.output.weight[...] * its.repeat(64)[None]
        hidden = jax.vmap(lambda one: encoder(one, one * 0, one >= 0)[1][-1])(ids)
        return encoder.head(hidden[targets >= 0])

    def losses(gates):
        logs = special.log_softmax(np.float64(scores(state, np.float32(gates))), axis=1)
        return -logs[np.arange(len(ids)), targets[targets >= 0]]

    return losses


def slopes(losses_with, gates):
    """Central differences, as [input, layer, head]."""
    each = [
        (losses_with(gates + 0.01 * at) - losses_with(gates - 0.01 * at)) / 0.02 for at in ALONE
    ]
    return np.stack(each, 1).reshape(-1, 2, 2)


def test_each_heads_change_with_its_paired_test(ablated, losses_with):
    result, _ = ablated
    intact = losses_with(np.ones((2, 2)))
    edited = np.stack([losses_with(~one) for one in ALONE], 1).reshape(-1, 2, 2)
    test = stats.ttest_rel(edited, intact[:, None, None])
    assert (result["inputs"], result["scored_pieces"]) == (24, 24)
    assert result["loss"] == pytest.approx(intact.mean(), abs=1e-4)
    np.testing.assert_allclose(result["change"], edited.mean(0) - intact.mean(), atol=1e-4)
    bounds = [result["interval"][end] for end in ("low", "high")]
    np.testing.assert_allclose(bounds, test.confidence_interval(), atol=1e-4)
    q = stats.false_discovery_control(test.pvalue.ravel())
    np.testing.assert_allclose(np.ravel(result["q"]), q, rtol=1e-2)


@pytest.mark.parametrize(
    ("q", "ending"),
    [
        ([0.01, 0.01], "2 of 4 heads."),
        ([0.08, 0.01], "1 of 4 heads, but not for that one."),
        ([0.08, 0.08], "0 of 4 heads."),
    ],
)
def test_the_top_head_is_not_given_anothers_significance(ablated, q, ending):
    said = finding({**ablated[0], "change": [[0.3, 0.2], [0, 0]], "q": [q, [1, 1]]})
    assert said.startswith("Head 1-1 matters most") and said.endswith(ending)


def test_the_gradient_against_finite_differences(ablated, losses_with):
    result, expected = ablated[0], slopes(losses_with, np.ones((2, 2)))
    gradient = result["gradient"]
    np.testing.assert_allclose(gradient["change"], -expected.mean(0), atol=3e-3)
    np.testing.assert_allclose(gradient["importance"], np.abs(expected).mean(0), atol=3e-3)
    both = np.ravel(gradient["change"]), np.ravel(result["change"])
    assert gradient["pearson"] == pytest.approx(np.corrcoef(both)[0, 1], abs=1e-4)


def test_a_named_set_beside_all_others_of_its_layers(ablated, losses_with):
    named, intact = ablated[0]["removed"], losses_with(np.ones((2, 2))).mean()
    sets = [named, *named["random_sets"]]
    assert len({tuple(one["heads"]) for one in sets}) == len(sets) == 4
    changes = [losses_with(~named_set(one["heads"], 2, 2)).mean() - intact for one in sets]
    np.testing.assert_allclose([one["change"] for one in sets], changes, atol=1e-4)
    assert named["rank_p"] == sum(change >= changes[0] for change in changes) / 4


def test_the_change_by_the_masked_words_relation(ablated, losses_with, masked):
    (result, folder), intact, inputs = ablated, losses_with(np.ones((2, 2))), defaultdict(list)
    for number, one in enumerate(masked):
        inputs[one.sentence.relations[np.argmax(one.targets) - 1]].append(number)
    assert {name: row["count"] for name, row in result["relations"].items()} == {
        name: len(its) for name, its in inputs.items()
    }
    alone, named = losses_with(~ALONE[2]) - intact, losses_with([[1, 0], [0, 1]]) - intact
    for name, row in result["relations"].items():
        assert row["heads"]["change"][1][0] == pytest.approx(alone[inputs[name]].mean(), abs=1e-4)
        assert row["removed"]["change"] == pytest.approx(named[inputs[name]].mean(), abs=1e-4)
    with (folder / "ablation_relations.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 5 * len(inputs)


def test_pruning_scores_again_after_each_step(ablated, losses_with):
    gates = np.ones((2, 2))
    for step in ablated[0]["pruning"][1:]:
        sizes = np.where(gates, np.abs(slopes(losses_with, gates)).mean(0), np.inf)
        layer, head = divmod(sizes.argmin(), 2)
        gates[layer, head] = 0
        assert step["heads"] == [f"{layer + 1}-{head + 1}"]
        assert step["loss"] == pytest.approx(losses_with(gates).mean(), abs=1e-4)
    assert not gates.any() and step["random_loss"] == step["loss"]


def test_the_gradient_alone_and_that_no_edit_is_compiled(ablated, small_model, treebank, tmp_path):
    compiled = []
    listen = lambda event, *_, **__: compiled.append(event) if "mlir" in event else None  # noqa: E731
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        result = ablate(
            treebank, tmp_path, model=small_model, method="gradient", remove="2-2", **QUIET
        )
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert result["change"] == ablated[0]["gradient"]["change"] and not compiled
    assert result["removed"]["change"] == pytest.approx(ablated[0]["change"][1][1])
    assert result["gradient"]["pearson"] is None


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_an_accelerators_batches_give_the_same(ablated, small_model, masked, platform):
    engine = EditingEngine(small_model, ModelSettings(), platform)
    needs = Needs.all_heads(small_model.config, gradients=True)
    [(_, (found,))] = engine.run(
        masked, [Edits(needs, ALONE, np.zeros((2, 2, 64)), ALONE[0] & False)]
    )
    changes = found["losses"].mean(0)[1:] - found["losses"].mean(0)[0]
    np.testing.assert_allclose(changes, np.ravel(ablated[0]["change"]), atol=1e-4)
    np.testing.assert_allclose(
        -found["slopes"].mean(0), ablated[0]["gradient"]["change"], atol=1e-4
    )


def test_masked_pieces_without_a_relation_are_counted(small_model, treebank, tmp_path):
    (text := tmp_path / "more.txt").write_text("The cat saw a dog .\n")
    result = ablate([treebank, text], tmp_path / "out", model=small_model, **QUIET)
    assert (result["scored_pieces"], result["without_relation"]) == (25, 1)


@pytest.mark.usefixtures("drawn")
def test_two_ablations_of_the_same_inputs_are_paired(ablated, tuned, treebank, tmp_path):
    other = ablate(treebank, tmp_path / "b", model=tuned, remove="1-2,2-1", **QUIET)
    make_report(ablated[1], tmp_path / "b", output_dir=tmp_path / "ab", progress=False)
    intact, _, named = json.loads((tmp_path / "ab" / "report.json").read_text())["scores"]
    for score, change in (
        (intact, other["loss"] - ablated[0]["loss"]),
        (named, other["removed"]["change"] - ablated[0]["removed"]["change"]),
    ):
        assert score["low"] < score["high"]
        assert (score["low"] + score["high"]) / 2 == pytest.approx(change, abs=1e-4)


def labels_of(values, names, **settings):
    rows = [
        Sentence("a.csv", line, text="x", fields={"Label": v}) for line, v in enumerate(values, 2)
    ]
    chosen = AblateSettings("a.csv", "out", **{"label_column": "label"} | settings)
    return [getattr(one, "fields", {}).get("label") for one in with_labels(rows, names, chosen)]


def test_labels_as_people_write_them():
    written = ["NEG", " pos", 1, "0", 1.0, "1.0", True]
    assert labels_of(written, ("NEG", "POS"), malformed="skip") == [0, 1, 1, 0, 1, 1, None]
    assert labels_of([True, "FALSE"], ("LABEL_0", "LABEL_1")) == [1, 0]
    assert labels_of([1.0, "2", "3.0"], ("1.0", "2.0", "3.0")) == [0, 1, 2]
    assert labels_of([1, "2", 3.0], ("1", "2", "3")) == [0, 1, 2]
    assert labels_of([-1, "", None, 2, 1], ("NEG", "POS"), malformed="skip") == [None] * 4 + [1]
    with pytest.raises(BertAttnError, match=r"a\.csv:3: expected label to be one of '1', '2', but"):
        labels_of([1, 0], ("1", "2"))
    with pytest.raises(BertAttnError, match="column named y, but found 'Label'"):
        labels_of([1], ("a", "b"), label_column="y")


def classifier(folder, labels=2, **config):
    from safetensors.numpy import load_file, save_file

    write_model(folder, {"vocab.txt": VOCABULARY})
    tensors = load_file(folder / "model.safetensors")
    for name, rows in (("pooler.dense", 4), ("classifier", labels)):
        tensors |= {f"{name}.weight": np.ones((rows, 4), "f"), f"{name}.bias": np.zeros(rows, "f")}
    save_file(tensors, folder / "model.safetensors")
    config |= {"architectures": ["BertForSequenceClassification"], "num_labels": labels}
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return load_model(folder)


def test_what_has_no_such_loss_is_refused(small_model, treebank, tmp_path):
    bare = load_model(write_model(tmp_path / "bare", {"vocab.txt": VOCABULARY}))
    several = classifier(tmp_path / "several", problem_type="multi_label_classification")
    run = functools.partial(ablate, treebank, tmp_path / "out", **QUIET)
    for settings, message in [
        ({"model": bare}, "has no masked-LM head and is no sequence classifier"),
        ({"model": classifier(tmp_path / "one", 1)}, "tuned for regression"),
        ({"model": classifier(tmp_path / "long"), "long_inputs": "split"}, "classify each part"),
        ({"model": several}, "several labels at once"),
        ({"model": small_model, "label_column": "y"}, "is for a sequence classifier"),
        ({"model": small_model, "remove": "3-1"}, "there is no head 3-1"),
        ({"model": small_model, "remove": []}, "--remove is empty"),
    ]:
        with pytest.raises(BertAttnError, match=message):
            run(**settings)
    assert not (tmp_path / "out").exists()
    with pytest.raises(BertAttnError, match=r"no input is left \(skipped 24: longer than 4"):
        run(model=small_model, max_length=4)
    assert loss_of(classifier(tmp_path / "two"), AblateSettings("a", "b")).kind == "own_predictions"


@pytest.mark.slow
def test_another_classifier_is_another_run_and_chance_is_doubted(tmp_path):
    (tmp_path / "in.csv").write_text("text,label\nrose,1\na rose,1\n")
    run = functools.partial(
        ablate, tmp_path / "in.csv", tmp_path / "out", label_column="label", **QUIET
    )
    result = run(model=classifier(tmp_path / "two"))
    assert result["loss"] == pytest.approx(np.log(2), abs=1e-5)
    assert "gets only 0% of the labels right" in result["cautions"][0]
    with pytest.raises(BertAttnError, match="differs in its classifier"):
        run(model=classifier(tmp_path / "three", 3))


@pytest.mark.slow
def test_the_independent_answer(shared, tmp_path):
    expected = json.loads((shared / "reference" / "ablation_wiki.json").read_text())
    text = shared / "data" / "wiki" / "articles.txt"
    result = ablate(text, tmp_path, model=expected["model"], max_inputs=16, **QUIET)
    assert result["loss"] == pytest.approx(expected["loss"], abs=1e-4)
    np.testing.assert_allclose(result["change"], expected["change"], atol=1e-4)
