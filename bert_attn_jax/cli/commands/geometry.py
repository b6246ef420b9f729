"""The commands on word senses and on the geometry of trees and contexts."""

from bert_attn_jax.cli.command import command, print_table
from bert_attn_jax.files import Folder
from bert_attn_jax.results.geometry import Atlas, Trees
from bert_attn_jax.results.rows import as_table
from bert_attn_jax.results.senses import Concatenation, SemanticProbes, Senses
from bert_attn_jax.settings import geometry


@command(
    geometry.SensesSettings,
    summary="Tell word senses apart by their nearest centroid, at every layer.",
    example="bert-attn senses --train=semcor --test=ALL.data.xml --gold=ALL.gold.key.txt"
    " --sense_index=index.sense --output_dir=out",
    shards=True,
)
def senses(result: Senses, settings: geometry.SensesSettings) -> None:
    print_table(("layer", "F1"), enumerate(result["f1_by_layer"]))
    print()
    parts = ({"name": "all", **result}, *result["by_data_set"], *result["by_pos"])
    keys = ("name", "instances", "fallbacks", "first_sense_f1", "f1")
    header = ("", "words", "no centroid", "first sense", f"layer {result['layer']}")
    print_table(header, as_table(parts, *keys)[1])


@command(
    geometry.ProbeSensesSettings,
    summary="Learn a projection that tells word senses apart.",
    example="bert-attn probe_senses --train=semcor --test=ALL.data.xml --gold=ALL.gold.key.txt"
    " --sense_index=index.sense --output_dir=out",
)
def probe_senses(result: SemanticProbes, settings: geometry.ProbeSensesSettings) -> None:
    keys = ("layer", "rank", "f1", "random_f1", "unprojected_f1", "clamp")
    header = ("layer", "rank", "trained F1", "random", "no projection", "clamp")
    for entries in filter(None, (result["by_rank"], result["by_layer"])):
        print_table(header, as_table(entries, *keys)[1])
        print()
    if subspaces := result["subspaces"]:
        print(
            f"At layer {subspaces['layer']} the subspaces overlap by {subspaces['overlap']:.3f};"
            f" random ones overlap by {subspaces['random']['overlap']:.3f}."
        )
        rows = (list(row.values()) for row in subspaces["scores"])
        print_table(("projection", "sense F1", "UUAS"), rows)


@command(
    geometry.ConcatenationSettings,
    summary="Measure how joining two sentences blurs a word's sense.",
    example="bert-attn concatenation --train=semcor --sense_index=index.sense --output_dir=out",
)
def concatenation(result: Concatenation, settings: geometry.ConcatenationSettings) -> None:
    header = ("layer", "alone", "joined", "control", "probe: alone", "joined", "control")
    by_layer = {n: [row for row in result["scores"] if row["layer"] == n] for n in result["layers"]}
    if "other_sentence" in result:
        print("This is a decoder, so each word is measured with the other sentence before its own.")
    print(f"Mean similarity ratio over {result['pairs']:,} pairs of sentences:")
    print_table(header, ([n, *(r["ratio"]["mean"] for r in own)] for n, own in by_layer.items()))
    print("\nIts median, which a cosine near 0 can't inflate:")
    print_table(header, ([n, *(r["median_ratio"] for r in own)] for n, own in by_layer.items()))


_SHOWN_RELATIONS = 20


@command(
    geometry.TreesSettings,
    summary="Draw a model's parse trees beside their exact embeddings.",
    example="bert-attn trees --input=dev.conllu"
    " --probe=structure/probes/distance-layer7-rank128-seed0.safetensors --output_dir=out",
)
def trees(result: Trees, settings: geometry.TreesSettings) -> None:
    print(f"Distance from the exact embedding, over {result['sentences']:,} sentences:")
    means = (
        (r["embedding"], r["disparity"]["mean"], r["relative_error"]["mean"])
        for r in result["closeness"]
    )
    print_table(("embedding", "disparity", "relative error"), means)
    if common := sorted(result["edge_lengths"], key=lambda row: -row["edges"])[:_SHOWN_RELATIONS]:
        print()
        edges = ((row["relation"], row["edges"], row["mean"]) for row in common)
        print_table(("relation", "edges", "squared length"), sorted(edges, key=lambda row: row[2]))
    print()
    rows = ([f"{row['power']:g}", row["trees"], row["share"]] for row in result["powers"])
    print_table(("power", "trees that embed", "share"), rows)


@command(
    geometry.AtlasSettings,
    summary="Map the contexts in which a word occurs, layer by layer.",
    example="bert-attn atlas --words=bank,light --input=corpus.txt --output_dir=out",
)
def atlas(result: Atlas, settings: geometry.AtlasSettings) -> None:
    from bert_attn_jax.report.atlas_page.page import PAGE_FILE

    rows = (
        [
            *(word["word"], word["found"], len(word["occurrences"])),
            ", ".join(label["text"] for label in word["layers"][-1]["labels"][:6]),
        ]
        for word in result["words"]
    )
    print_table(("word", "found", "mapped", f"regions at layer {result['layers'][-1]}"), rows)
    page = Folder(settings.output_dir).path_of(PAGE_FILE)
    print(f"Projected by {result['projection']}. Open {page}")
