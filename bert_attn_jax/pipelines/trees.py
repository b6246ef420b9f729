"""A treebank's trees as exact and random embeddings, beside a model's after a distance probe."""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.geometry import tree_fit
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.numbering import choose, listed
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.probes.saved import SavedProbe, open_distance_probe, open_trees
from bert_attn_jax.probes.treebank import why_unusable
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.common import ends
from bert_attn_jax.results.geometry import TREE_EMBEDDINGS, TREES, TreeEmbeddings, Trees
from bert_attn_jax.results.rows import as_table
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.geometry import TreesSettings

_USUAL_DIMENSIONS = 128
_USUAL_PICTURES = 3
_MOST_PICTURES = 100


@gives_results(TreesSettings, TREES)
def trees(settings: TreesSettings) -> Trees:
    """Compares a model's trees with exact embeddings, and returns what trees.json holds.

    In a tree's Pythagorean embedding, ‖f(x) − f(y)‖² is the number of edges from x to y (Coenen et
    al. 2019, section 3.2). The points that a distance probe gives the words are measured against
    it, beside random branches and random points.

    Example:
        trees(input="dev.conllu", powers=1.5, output_dir="out")["powers"][0]["share"]
    """
    corpus, model = open_trees("input", settings.input, settings), load_model(settings.model)
    probe = open_distance_probe(settings.probe, settings, model) if settings.probe else None
    rank = probe.arrays["projection"].shape[1] if probe else _USUAL_DIMENSIONS
    dimensions = settings.dimensions or rank
    count = sum(1 for _ in corpus)
    asked_for = _asked_for(settings, count)
    inputs = {"input": corpus, "probe": settings.probe}
    writes = Writes(["trees"], report=settings.report)
    with (
        start_run("trees", settings, model, inputs, writes, all_read=True) as run,
        # A sentence's matrices are so small that threads only wait for each other.
        threadpool_limits(1, user_api="blas"),
    ):
        fit, drawn = tree_fit.TreeFit(settings.powers), list[tree_fit.Tree]()
        for index, sentence, points in _whole_trees(run, corpus, count, probe):
            tree = tree_fit.with_controls(index, sentence, points, dimensions, settings.seed)
            fit.add(tree)
            if asked_for is None:
                drawn = sorted([*drawn, tree], key=lambda t: tree_fit.drawing_lot(t, settings.seed))
                del drawn[_USUAL_PICTURES:]
            elif tree.number in asked_for:
                drawn.append(tree)
        if not fit.trees:
            reasons = "; ".join(f"{n:,} {why}" for why, n in run.account.skipped["input"].items())
            raise BertAttnError(f"--input has no whole tree of two words or more: {reasons}")
        undrawn = len(asked_for or drawn) - len(drawn)
        run.account.note("input", {"one of --sentences was skipped, so it is not drawn": undrawn})
        drawn.sort(key=lambda tree: tree.number)
        result: Trees = {
            "model": model.name if probe else None,
            "layer": probe.layer if probe else None,
            "dimensions": dimensions,
            "sentences": fit.trees,
            "closeness": fit.closeness(),
            "all_edges": fit.all_edges(),
            "edge_lengths": fit.edge_lengths(),
            "powers": fit.powers(),
            "near": tree_fit.NEAR,
            "pictures": list(map(tree_fit.picture, drawn)),
        }
        result = run.write_result(TREES, result, indent=None)
        _write_tables(run, result)
        sentences = [tree_fit.coordinates(tree, settings.powers) for tree in drawn]
        TREE_EMBEDDINGS.write(run.folder, TreeEmbeddings(sentences=sentences), indent=None)
    draw_report(run)
    return result


def _asked_for(settings: TreesSettings, count: int) -> set[int] | None:
    """The numbers of the sentences to draw, if the user chose them."""
    if settings.sentences is None:
        return None
    chosen = choose("sentences", settings.sentences, 1, count)
    if len(chosen) > _MOST_PICTURES:
        raise BertAttnError(
            f"--sentences={','.join(listed(settings.sentences))} names {len(chosen):,} sentences,"
            f" but a run draws at most {_MOST_PICTURES}. All sentences are measured in any case"
        )
    return set(chosen)


def _whole_trees(
    run: Run, corpus: Corpus, count: int, probe: SavedProbe | None
) -> Iterator[tuple[int, Sentence, tree_fit.Points | None]]:
    """Each with its index, and with its words' points if there is a probe."""
    read: Iterator[tuple[int, Sentence | Skipped, tree_fit.Points | None]]
    if probe:
        assert probe.layer is not None
        store = features(run, "input", corpus, hidden_layers=(probe.layer,))
        projection = probe.arrays["projection"].astype(np.float64)
        items = (item for item in store if item.first_word == 0)
        read = ((i.index, i.sentence, i.hidden[0, i.word_positions] @ projection) for i in items)
    else:
        read = ((index, item, None) for index, item in enumerate(corpus))
    skipped = []
    with run.progress("trees", count, "sentences") as progress:
        for index, sentence, points in read:
            progress.advance()
            if isinstance(sentence, Skipped):
                skipped.append(sentence)
            elif reason := why_unusable(sentence, one_root=True):
                skipped.append(sentence.skipped(reason))
            elif len(sentence.heads or ()) < 2:
                skipped.append(sentence.skipped("one word, so no distance to measure"))
            else:
                yield index, sentence, points
    run.account.skip("input", skipped)


def _write_tables(run: Run, result: Trees) -> None:
    write, measures = run.folder.write_csv, ("disparity", "relative_error")
    write("trees_closeness.csv", *as_table(result["closeness"], "embedding", means=measures))
    edges = result["edge_lengths"]
    rows = ([row["relation"], row["edges"], row["mean"], *ends(row["interval"])] for row in edges)
    header = ("relation", "edges", "mean_squared_length", "low", "high")
    write("trees_edge_lengths.csv", header, rows)
    write("trees_powers.csv", *as_table(result["powers"], "power", "trees", "share"))
