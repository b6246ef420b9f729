"""A treebank's trees as exact and random embeddings, beside a model's after a distance probe."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.geometry.means import as_cells
from bert_attn_jax.geometry.tree_embeddings import (
    has_power_embedding,
    lengths_embed,
    lowest_power,
    path_lengths,
    power_embedding,
    pythagorean_embedding,
)
from bert_attn_jax.geometry.tree_fit import Points, TreeFit, random_controls
from bert_attn_jax.geometry.tree_views import NEAR, panels
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.numbering import choose, listed
from bert_attn_jax.probes.distance_probe import open_distance_probe, open_trees
from bert_attn_jax.probes.saved import SavedProbe
from bert_attn_jax.probes.treebank import why_unusable
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.geometry import TREES
from bert_attn_jax.runs.claiming import Writes
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.geometry import TreesSettings

_USUAL_DIMENSIONS = 128
_USUAL_PICTURES = 3
_MOST_PICTURES = 100
_WORDS_THAT_DRAW_WELL = (10, 20)


class _Tree(NamedTuple):
    # Its place in the input, from 1.
    number: int
    sentence: Sentence
    heads: tuple[int, ...]
    embeddings: dict[str, Points]


@takes(TreesSettings)
def trees(settings: TreesSettings) -> dict[str, Any]:
    """Compares a model's trees with exact embeddings, and returns what trees.json holds."""
    corpus, model = open_trees("input", settings.input, settings), load_model(settings.model)
    probe = open_distance_probe(settings.probe, settings, model) if settings.probe else None
    rank = probe.arrays["projection"].shape[1] if probe else _USUAL_DIMENSIONS
    dimensions = settings.dimensions or rank
    count, asked_for = _asked_for(settings, corpus)
    inputs = {"input": corpus, "probe": settings.probe}
    with (
        start_run(
            "trees",
            settings,
            model,
            inputs,
            Writes(["trees"], report=settings.report),
            all_read=True,
        ) as run,
        # A sentence's matrices are so small that threads only wait for each other.
        threadpool_limits(1, user_api="blas"),
    ):
        fit, embeddable, measured = TreeFit(), dict.fromkeys(settings.powers, 0), 0
        drawn: list[_Tree] = []
        for tree in _embedded(run, corpus, count, probe, dimensions):
            measured += 1
            fit.add_embeddings(tree.embeddings, tree.heads)
            if probe:
                relations = tree.sentence.relations or ("(unlabelled)",) * len(tree.heads)
                fit.add_edges(tree.embeddings["model"], tree.heads, relations)
            lengths = path_lengths(tree.heads)
            for power in embeddable:
                embeddable[power] += power >= 2 or lengths_embed(lengths, power)
            if asked_for is None:
                drawn = sorted([*drawn, tree], key=lambda one: _lot(one, settings.seed))
                del drawn[_USUAL_PICTURES:]
            elif tree.number in asked_for:
                drawn.append(tree)
        if not measured:
            reasons = "; ".join(f"{n:,} {why}" for why, n in run.account.skipped["input"].items())
            raise BertAttnError(f"--input has no whole tree of two words or more: {reasons}")
        undrawn = len(asked_for or drawn) - len(drawn)
        run.account.note("input", {"one of --sentences was skipped, so it is not drawn": undrawn})
        drawn.sort(key=lambda tree: tree.number)
        result = {
            "model": model.name if probe else None,
            "layer": probe.layer if probe else None,
            "dimensions": dimensions,
            "sentences": measured,
            "closeness": fit.closeness(),
            "all_edges": fit.all_edges(),
            "edge_lengths": fit.edge_lengths(),
            "powers": [
                {"power": power, "trees": total, "share": total / measured}
                for power, total in sorted(embeddable.items())
            ],
            "near": NEAR,
            "pictures": list(map(_picture, drawn)),
        }
        result = run.write_result(TREES, result, indent=None)
        _write_tables(run, result, drawn, list(embeddable))
    draw_report(run)
    return result


def _asked_for(settings: TreesSettings, corpus: Corpus) -> tuple[int, set[int] | None]:
    """How many inputs there are, and the numbers of those to draw, if the user chose them."""
    count = sum(1 for _ in corpus)
    if settings.sentences is None:
        return count, None
    chosen = choose("sentences", settings.sentences, 1, count)
    if len(chosen) > _MOST_PICTURES:
        raise BertAttnError(
            f"--sentences={','.join(listed(settings.sentences))} names {len(chosen):,} sentences,"
            f" but a run draws at most {_MOST_PICTURES}. All sentences are measured in any case"
        )
    return count, set(chosen)


def _lot(tree: _Tree, seed: int) -> tuple[int, int]:
    """By length and chance alone, so that the pictures flatter no model."""
    size, (fewest, most) = len(tree.heads), _WORDS_THAT_DRAW_WELL
    chance = np.random.SeedSequence([seed, tree.number]).generate_state(1)[0]
    return max(fewest - size, size - most, 0), int(chance)


def _embedded(
    run: Run, corpus: Corpus, count: int, probe: SavedProbe | None, dimensions: int
) -> Iterator[_Tree]:
    sentences = _with_points(run, corpus, probe) if probe else _without_points(corpus)
    skipped = []
    with run.progress("trees", count, "sentences") as progress:
        for index, sentence, points in sentences:
            progress.advance()
            if isinstance(sentence, Skipped):
                skipped.append(sentence)
            elif reason := why_unusable(sentence, one_root=True):
                skipped.append(sentence.skipped(reason))
            elif len(heads := sentence.heads or ()) < 2:
                skipped.append(sentence.skipped("one word, so no distance to measure"))
            else:
                # By sentence, so that a picture's controls don't depend on the other sentences.
                random = np.random.default_rng([run.settings.seed, index])
                embeddings = random_controls(heads, dimensions, random)
                if points is not None:
                    shuffled = random.permutation(points)
                    embeddings = {"model": points, **embeddings, "shuffled_words": shuffled}
                yield _Tree(index + 1, sentence, heads, embeddings)
    run.account.skip("input", skipped)


_Read = Iterator[tuple[int, Sentence | Skipped, Points | None]]


def _without_points(corpus: Corpus) -> _Read:
    return ((index, item, None) for index, item in enumerate(corpus))


def _with_points(run: Run, corpus: Corpus, probe: SavedProbe) -> _Read:
    assert probe.layer is not None
    store = features(run, "input", corpus, hidden_layers=(probe.layer,))
    projection = probe.arrays["projection"].astype(np.float64)
    return (
        (item.index, item.sentence, item.hidden[0, item.word_positions] @ projection)
        for item in store
        if item.first_word == 0
    )


def _picture(tree: _Tree) -> dict[str, Any]:
    every = tree.embeddings | {"exact": pythagorean_embedding(tree.heads)}
    order = ("model", "exact", "random_branches", "random_points")
    return {
        "sentence": tree.number,
        "words": list(tree.sentence.words or ()),
        "heads": list(tree.heads),
        "lowest_power": lowest_power(path_lengths(tree.heads)),
        "panels": panels({name: every[name] for name in order if name in every}, tree.heads),
    }


def _write_tables(
    run: Run, result: dict[str, Any], drawn: Sequence[_Tree], powers: Sequence[float]
) -> None:
    measures = ("disparity", "relative_error")
    run.folder.write_csv(
        "trees_closeness.csv",
        ["embedding", *(name + end for name in measures for end in ("", "_low", "_high"))],
        (
            [row["embedding"], *(cell for name in measures for cell in as_cells(row[name]))]
            for row in result["closeness"]
        ),
    )
    run.folder.write_csv(
        "trees_edge_lengths.csv",
        ("relation", "edges", "mean_squared_length", "low", "high"),
        ([row["relation"], row["edges"], *as_cells(row)] for row in result["edge_lengths"]),
    )
    rows = (list(row.values()) for row in result["powers"])
    run.folder.write_csv("trees_powers.csv", ("power", "trees", "share"), rows)
    coordinates = []
    for number, sentence, heads, embeddings in drawn:
        possible = (power for power in powers if has_power_embedding(heads, power))
        exact = {f"power_{power:g}": power_embedding(heads, power) for power in possible}
        coordinates.append(
            {"sentence": number, "words": sentence.words, "embeddings": exact | embeddings}
        )
    record = {"format_version": TREES.version, "sentences": coordinates}
    run.folder.write_json("trees_embeddings.json", record)
