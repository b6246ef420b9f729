import itertools

import jax
import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from bert_attn_jax import BertAttnError, concatenation, probe_senses
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.probes.saved import read_probe
from bert_attn_jax.settings.common import ModelSettings
from bert_attn_jax.word_senses.concatenation import draw_pairs
from bert_attn_jax.word_senses.joining import _fits
from bert_attn_jax.word_senses.semantic import (
    GROUP_SIZE,
    PACK_SIZE,
    Packs,
    ambiguous,
    clamp_bounds,
    random_projection,
    semantic_loss,
)
from tests.geometry.conftest import TREES
from tests.geometry.tagged import cosine, plain_answers, plain_f1, plain_vectors, write_xml

TRAINING = {"held_out": 0.25, "epochs": 6, "learning_rate": 0.01}


@pytest.mark.parametrize("clamp", ["two_sided", "one_sided"])
def test_mean_loss_over_packs_is_the_papers_loss_over_pairs(clamp):
    random = np.random.default_rng(0)
    senses = random.integers(12, size=150)
    words, vectors = senses // 3, random.normal(size=(150, 6)).astype(np.float32) + 0.5
    packs, projection = Packs.of(words, senses, senses >= 0, 0), random_projection(6, 4, 0)
    points, same, different = vectors @ projection, [], []
    for pack in range(len(packs)):
        for i, j in itertools.combinations(packs.tags(pack), 2):
            if words[i] == words[j]:
                (same if senses[i] == senses[j] else different).append(cosine(points[i], points[j]))
    means = np.array([np.mean(same), np.mean(different)])
    np.testing.assert_allclose(packs.mean_cosines(vectors, projection), means, 1e-5)
    far = 0.1 if clamp == "two_sided" else 2
    expected = np.mean(np.clip(different, means[1] - 0.1, means[1] + far))
    expected -= np.mean(np.clip(same, means[0] - far, means[0] + 0.1))

    examples = packs.examples(vectors, {"bounds": clamp_bounds(means, 0.1, clamp)})
    batch = examples.padded(examples.fields, np.arange(len(packs)), PACK_SIZE)
    with_gradient = jax.jit(jax.vmap(jax.value_and_grad(semantic_loss), (None, 0)))
    losses, gradients = with_gradient({"projection": projection}, batch)
    assert not batch["mask"].all()
    assert np.mean(losses) == pytest.approx(expected, abs=1e-6)
    assert np.isfinite(gradients["projection"]).all()


def test_only_words_with_two_repeated_senses_are_learned_from():
    words = np.array([0, 0, 0, 0, 0, 1, 1, 1, -1, -1, 2, 2, 2, 2])
    senses = np.array([0, 0, 1, 1, 2, 3, 3, 4, -1, -1, 5, 5, 6, 6])
    among = (senses >= 0) & (np.arange(14) < 13)
    assert np.flatnonzero(ambiguous(words, senses, among)).tolist() == [0, 1, 2, 3]


def test_packs_hold_each_chosen_tag_once_in_groups_of_one_word():
    words = np.random.default_rng(0).integers(5, size=500)
    chosen = np.arange(500) % 3 > 0
    order = Packs.of(words, words, chosen, 0).order
    assert sorted(order) == np.flatnonzero(chosen).tolist()
    assert 5 < np.count_nonzero(np.diff(words[order])) < chosen.sum() / GROUP_SIZE + 5


@pytest.mark.parametrize("seed", range(5))
def test_drawn_pairs_keep_their_promises(seed):
    random = np.random.default_rng(seed)
    senses, sentences = random.integers(-1, 90, size=400), np.sort(random.integers(100, size=400))
    words, allowed = senses // 3, sentences % 3 > 0
    pairs = draw_pairs(words, senses, sentences, allowed, 45, seed)
    used = [tag for pair in pairs for tag in pair[:2]]
    assert len(set(used)) == len(used) == 90
    assert len({words[pair.first] for pair in pairs[:20]}) == 20
    for first, second, control in pairs:
        assert words[first] == words[second] >= 0
        assert senses[first] != senses[second]
        assert control % 3 > 0
        assert words[first] not in words[sentences == control]
    for tag in used:
        assert allowed[tag]
        assert np.sum(senses == senses[tag]) >= 2
        assert np.sum(words[sentences == sentences[tag]] == words[tag]) == 1


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory, treebank, distance_probe):
    folder = tmp_path_factory.mktemp("probe_senses")
    comparison = {"structural_probe": distance_probe[0], "treebank": treebank}
    sizes = {"ranks": 8, "layer_rank": 8, "layers": "1-2"}
    arguments = corpus.testing | TRAINING | comparison | sizes
    result = probe_senses(**arguments, output_dir=folder, report=False)
    return folder, result


def test_scores_are_those_of_the_saved_projections(corpus, trained):
    folder, result = trained
    assert result["by_rank"] == result["by_layer"][1:]
    for entry in result["by_layer"]:
        layer, projection = entry["layer"], read_probe(folder / entry["file"]).arrays["projection"]
        assert entry["f1"] == pytest.approx(plain_f1(plain_answers(corpus, layer, projection)))
        assert entry["unprojected_f1"] == pytest.approx(plain_f1(plain_answers(corpus, layer)))
        start = plain_f1(plain_answers(corpus, layer, random_projection(128, 8, 0)))
        assert entry["random_f1_by_draw"][0] == pytest.approx(start)
        assert entry["random_f1"] == pytest.approx(np.mean(entry["random_f1_by_draw"]))
        assert entry["gain_over_random"]["mean"] == pytest.approx(entry["f1"] - entry["random_f1"])
        assert entry["clamp"] == max(entry["trials"], key=lambda t: t["held_out_accuracy"])["clamp"]
        assert all(trial["train_loss"][-1] < trial["train_loss"][0] for trial in entry["trials"])


def test_the_test_set_has_no_say_in_the_probe(corpus, trained, tmp_path):
    data, gold = write_xml(tmp_path, "few", corpus.test[:5])
    arguments = corpus.testing | TRAINING | {"test": data, "gold": gold, "report": False}
    result = probe_senses(**arguments, ranks=8, layers="none", output_dir=tmp_path / "out")
    file = result["by_rank"][0]["file"]
    ours, theirs = (
        read_probe(f / file).arrays["projection"] for f in (tmp_path / "out", trained[0])
    )
    np.testing.assert_array_equal(ours, theirs)


def test_subspaces_are_compared_at_the_structural_probes_layer(corpus, trained, distance_probe):
    (folder, result), structural = trained, distance_probe[1]
    semantic = read_probe(folder / result["by_layer"][0]["file"]).arrays["projection"]
    expected = np.degrees(subspace_angles(np.float64(structural), np.float64(semantic)))
    np.testing.assert_allclose(result["subspaces"]["angles"], np.sort(expected), atol=1e-5)
    scores = {row["projection"]: row for row in result["subspaces"]["scores"]}
    assert scores["structural"]["f1"] == pytest.approx(
        plain_f1(plain_answers(corpus, 1, structural))
    )
    assert scores["semantic"]["f1"] == result["by_layer"][0]["f1"]
    for name, projection in (
        ("none", np.eye(128)),
        ("structural", structural),
        ("semantic", semantic),
    ):
        found = 0
        for text, heads, _ in (TREES[0], TREES[1], TREES[4]):
            words = text.split()
            points = (corpus.hidden(*words)[1] @ projection)[: len(words) - (words[-1] == ".")]
            edges = zip(*minimum_spanning_tree(cdist(points, points)).nonzero(), strict=True)
            found += sum(heads[i] == j + 1 or heads[j] == i + 1 for i, j in edges)
        # The trees have 5, 3 and 2 edges between words that are not punctuation.
        assert scores[name]["uuas"] == pytest.approx(found / 10)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"ranks": 129}, "1 to 128"),
        ({"ranks": "all"}, "--ranks takes sizes"),
        ({"layer_rank": 129}, "1 to 128"),
        ({"treebank": "dev.conllu"}, "give both"),
    ],
)
def test_impossible_settings_are_refused_before_any_work(corpus, tmp_path, wrong, message):
    with pytest.raises(BertAttnError, match=message):
        probe_senses(**corpus.testing, **wrong, output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_corpus_with_no_ambiguous_word_is_refused(corpus, tmp_path):
    data, _ = write_xml(tmp_path, "few", corpus.train[:7])
    with pytest.raises(BertAttnError, match="two senses"):
        probe_senses(**corpus.testing | {"train": data}, output_dir=tmp_path / "out")


@pytest.fixture
def joining(corpus):
    return corpus.training | TRAINING | {"pairs": 5, "layers": "1-2", "rank": 8, "report": False}


@pytest.mark.parametrize("leave_out", ["occurrence", "pair"])
def test_concatenation_ratios_are_those_of_plain_loops(
    corpus, trained, joining, tmp_path, leave_out
):
    result = concatenation(
        **joining, semantic_probes=trained[0], leave_out=leave_out, output_dir=tmp_path
    )
    probe = read_probe(trained[0] / "probes/semantic-layer2-rank8.safetensors").arrays["projection"]
    vectors = {key: own[:, 2] for key, own in plain_vectors(corpus).items()}
    rows = (tmp_path / "concatenation_pairs.csv").read_text().splitlines()[1:]
    ratios = {}
    for row, example in zip(rows, result["examples"], strict=True):
        together, *controls = (text.split() for text in row.split(",")[2:])
        keys, places, link = example["senses"], example["positions"], together.index("and")
        from_end = [places[0], places[1] - len(together)]
        sentences = ([*together[:link], "."], together[link + 1 :])
        alone = [corpus.hidden(*s)[2, p] for s, p in zip(sentences, from_end, strict=True)]
        without = [(vectors[k].sum(axis=0) - v) for k, v in zip(keys, alone, strict=True)]
        for side, projection in itertools.product((0, 1), (np.eye(128), probe)):
            other = (
                without[1 - side] if leave_out == "pair" else vectors[keys[1 - side]].sum(axis=0)
            )
            seen = {"alone": sentences[side], "joined": together, "control": controls[side]}
            for condition, words in seen.items():
                point = corpus.hidden(*words)[2, from_end[side]] @ projection
                own, wrong = (cosine(point, sum_ @ projection) for sum_ in (without[side], other))
                ratios.setdefault((projection is probe, condition), []).append((own, wrong))
    assert result["pairs"] == len(rows) == 5
    for row in result["scores"][6:]:
        own, wrong = np.array(ratios[row["probe"], row["condition"]]).T
        assert row["median_ratio"] == pytest.approx(np.median((own / wrong)[wrong > 0]), rel=3e-3)
        assert row["nearer_wrong"]["mean"] == pytest.approx(np.mean(wrong > own))
        if not row["probe"]:
            assert row["ratio"]["mean"] == pytest.approx(np.mean(own / wrong), rel=1e-3)


def test_concatenation_trains_the_probes_that_probe_senses_would(trained, joining, tmp_path):
    given = concatenation(**joining, semantic_probes=trained[0], output_dir=tmp_path / "given")
    # Only the run that trains the probes knows whether they were still gaining.
    assert concatenation(**joining, output_dir=tmp_path / "own") | {"cautions": []} == given
    # In a folder that it shares with probe_senses, it would replace that command's probes.
    assert not (tmp_path / "own/probes").exists()


@pytest.mark.parametrize("long_inputs", ["skip", "truncate", "split"])
def test_a_joined_input_must_fit_whole(small_model, long_inputs):
    sentence = Sentence(words=("the", "", "river", "is", "unfathomable"))
    (whole,) = Aligner(small_model, ModelSettings()).encode([sentence])
    for room in range(3, len(whole.ids) + 2):
        aligner = Aligner(small_model, ModelSettings(max_length=room, long_inputs=long_inputs))
        assert _fits(aligner, sentence) == (room >= len(whole.ids))


def test_concatenation_refuses_probes_that_do_not_fit(corpus, trained, joining, tmp_path):
    data, _ = write_xml(tmp_path, "few", corpus.train[:7])
    for wrong, message in [
        ({"rank": 4}, "has no probes/semantic-layer1-rank4"),
        ({"segment_ids": "ones"}, "--segment_ids=pairs"),
        ({"train": data}, "other tags"),
    ]:
        with pytest.raises(BertAttnError, match=message):
            concatenation(
                **joining | wrong, semantic_probes=trained[0], output_dir=tmp_path / "out"
            )


@pytest.mark.slow
def test_both_commands_print_and_report(corpus, cli, tmp_path):
    def flags(arguments):
        given = arguments | TRAINING | {"model": arguments["model"].name, "output_dir": tmp_path}
        return [f"--{name}={value}" for name, value in given.items()]

    status, printed, _ = cli("probe_senses", *flags(corpus.testing), "--ranks=8", "--layer_rank=8")
    assert (status, printed.split()[:4]) == (0, ["layer", "rank", "trained", "F1"])
    joining = ("--rank=8", "--pairs=1", f"--semantic_probes={tmp_path}")
    status, printed, _ = cli("concatenation", *flags(corpus.training), *joining)
    assert (status, len(printed.splitlines())) == (0, 11)
    page = (tmp_path / "report.html").read_text()
    assert "Semantic probe" in page
    assert "Joined sentences" in page
