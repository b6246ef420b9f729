"""The concatenation experiment: a word's sense in its sentence, alone and joined to another."""

from bert_attn_jax.corpora.wordnet import read_sense_index
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.numbering import choose
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.rows import as_table
from bert_attn_jax.results.senses import CONCATENATION, Concatenation
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.run import start_run
from bert_attn_jax.settings.geometry import ConcatenationSettings
from bert_attn_jax.word_senses import semantic_probes
from bert_attn_jax.word_senses.joining import encode_pairs, join_pairs
from bert_attn_jax.word_senses.tagged_corpus import TrainingTags, open_training

_EXAMPLES = 10


@gives_results(ConcatenationSettings, CONCATENATION)
def concatenation(settings: ConcatenationSettings) -> Concatenation:
    """Measures how joining sentences blurs senses, and returns what concatenation.json holds.

    Two sentences share a word in different senses. An occurrence's ratio is cos(v, own centroid) /
    cos(v, other centroid): alone, joined to the other sentence, and joined to a random one, each
    with and without a semantic probe (Coenen et al. 2019, section 4.3). In a decoder, the other
    sentence always comes first.

    Example:
        result = concatenation(train="semcor", sense_index="dict", layers=12, output_dir="out")
        [(row["condition"], row["median_ratio"]) for row in result["scores"] if row["probe"]]
    """
    training = open_training(settings)
    index = read_sense_index(settings.sense_index, settings.encoding)
    model = load_model(settings.model)
    if not (layers := choose("layers", settings.layers, 0, model.config.layers)):
        raise BertAttnError("--layers names no layer to measure")
    rank = semantic_probes.checked_rank("rank", settings.rank, model)
    saved = semantic_probes.read_semantic_probes(settings, model, layers, rank)
    inputs = training.inputs | {"sense_index": settings.sense_index}
    inputs["semantic_probes"] = [probe.path for probe in saved] or None
    writes = Writes(["concatenation"], report=settings.report)
    with start_run("concatenation", settings, model, inputs, writes) as run:
        tags = TrainingTags(run, training, index)
        if saved:
            joined = join_pairs(run, settings, tags, semantic_probes.unseen_by(saved, tags))
            projections = [probe.arrays["projection"] for probe in saved]
        else:
            trainer = semantic_probes.SemanticTrainer(run, settings, tags)
            joined = join_pairs(run, settings, tags, trainer.held_out)
            projections = [
                trainer.train(layer, tags.layer_vectors(layer), [rank])[rank].projection
                for layer in layers
            ]
        by_layer = zip(encode_pairs(run, tags, joined, layers), projections, strict=True)
        result: Concatenation = {
            "model": model.name,
            "layers": list(layers),
            "pairs": len(joined),
            "words": len({tags.words[one.pair.first] for one in joined}),
            "link": settings.link,
            "leave_out": settings.leave_out,
            "rank": rank,
            "scores": [row for one, p in by_layer for row in one.scores(p, settings.leave_out)],
            "examples": [one.example() for one in joined[:_EXAMPLES]],
        }
        if model.config.causal:
            result["other_sentence"] = "before"
        result = run.write_result(CONCATENATION, result)
        keys = ("layer", "probe", "condition", "median_ratio", "undefined_ratios")
        table = as_table(result["scores"], *keys, means=("ratio", "change", "nearer_wrong"))
        run.folder.write_csv("concatenation.csv", *table)
        run.folder.write_csv(
            "concatenation_pairs.csv",
            ("first_sense", "second_sense", *joined[0].inputs),
            ([*one.example()["senses"], *one.texts] for one in joined),
        )
    draw_report(run)
    return result
