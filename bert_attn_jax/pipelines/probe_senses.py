"""The semantic probe at several sizes and layers, beside random projections."""

from collections import defaultdict

from bert_attn_jax.corpora.wordnet import read_sense_index
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.numbering import choose
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.rows import as_table
from bert_attn_jax.results.senses import SEMANTIC_PROBE, ScoredProbe, SemanticProbes, Subspaces
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.geometry import ProbeSensesSettings
from bert_attn_jax.word_senses.scoring import (
    RANDOM_DRAWS,
    ProjectionScorer,
    SenseTest,
    main_layer,
    open_comparison,
)
from bert_attn_jax.word_senses.semantic_probes import SemanticTrainer, checked_rank, chosen_ranks
from bert_attn_jax.word_senses.tagged_corpus import TrainingTags, open_test, open_training


@gives_results(ProbeSensesSettings, SEMANTIC_PROBE)
def probe_senses(settings: ProbeSensesSettings) -> SemanticProbes:
    """Trains Coenen et al.'s semantic probes, and returns what semantic_probe.json holds.

    A probe is a projection [dim, rank] that minimises, over pairs of occurrences of one word, the
    mean clamped cosine of different senses less that of the same sense (Coenen et al. 2019,
    section 4.2.1). It is scored as in `senses`, beside random projections of its rank.

    Example:
        data = {"train": "semcor", "test": "ALL.data.xml", "sense_index": "dict"}
        probe_senses(**data, ranks=32, layers="none", output_dir="out")["by_rank"][0]["f1"]
    """
    training, testing = open_training(settings), open_test(settings)
    index = read_sense_index(settings.sense_index, settings.encoding)
    model = load_model(settings.model)
    layer, comparison = main_layer(settings, model), open_comparison(settings, model)
    by_rank = [(layer, rank) for rank in chosen_ranks(settings, model)]
    layer_rank = checked_rank("layer_rank", settings.layer_rank, model)
    layers = choose("layers", settings.layers, 0, model.config.layers)
    by_layer = [(one, layer_rank) for one in layers]
    ranks_of_layer = defaultdict(list)
    for one, rank in dict.fromkeys(by_rank + by_layer + ([comparison.place] if comparison else [])):
        ranks_of_layer[one].append(rank)

    inputs = training.inputs | testing.inputs | {"sense_index": settings.sense_index}
    inputs |= comparison.inputs if comparison else {}
    writes = Writes(["semantic_probe"], report=settings.report)
    with start_run("probe_senses", settings, model, inputs, writes) as run:
        test, tags = SenseTest(run, testing, index), TrainingTags(run, training, index)
        trainer = SemanticTrainer(run, settings, tags)
        scored: dict[tuple[int, int], ScoredProbe] = {}
        subspaces = None
        for one, ranks in ranks_of_layer.items():
            vectors = tags.layer_vectors(one)
            probes = trainer.train(one, vectors, ranks)
            for probe in probes.values():
                trainer.save(probe)
            scorer = ProjectionScorer(test, tags, one, vectors)
            scored |= {(one, rank): scorer.scored(p, settings.seed) for rank, p in probes.items()}
            if comparison and comparison.place[0] == one:
                subspaces = comparison.compare(run, probes[comparison.place[1]].projection, scorer)
        result: SemanticProbes = {
            "model": model.name,
            "layer": layer,
            "instances": len(test.tags),
            "first_sense_f1": test.first_sense.f1()["mean"],
            "random_draws": RANDOM_DRAWS,
            "training": trainer.describe(),
            "by_rank": [scored[place] for place in by_rank],
            "by_layer": [scored[place] for place in by_layer],
            "subspaces": subspaces,
        }
        result = run.write_result(SEMANTIC_PROBE, result)
        _write_tables(run, [scored[place] for place in sorted(scored)], subspaces)
    draw_report(run)
    return result


def _write_tables(run: Run, probes: list[ScoredProbe], subspaces: Subspaces | None) -> None:
    keys = ("layer", "rank", "clamp", "epoch", "f1", "random_f1", "unprojected_f1")
    write = run.folder.write_csv
    write("semantic_probe.csv", *as_table(probes, *keys, means=("gain", "gain_over_random")))
    if subspaces:
        random = subspaces["random"]
        band = (random["angles"], random["lowest_angles"], random["highest_angles"])
        header = ("degrees", "random_mean", "random_lowest", "random_highest")
        write("subspace_angles.csv", header, zip(subspaces["angles"], *band, strict=True))
        write("subspace_scores.csv", *as_table(subspaces["scores"], "projection", "f1", "uuas"))
