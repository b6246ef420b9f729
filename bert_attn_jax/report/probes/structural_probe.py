"""The report's section on the distance and depth probes."""

from bert_attn_jax.report.blocks import (
    Block,
    Cell,
    Column,
    Details,
    Estimate,
    Figure,
    Score,
    Section,
    Table,
)
from bert_attn_jax.report.probes.sweep_figures import (
    BASELINE_TITLES,
    draw_sweep,
    matching,
    metrics_of,
    spread,
)
from bert_attn_jax.report.probes.training import about_data, learning_curves, scored_splits
from bert_attn_jax.report.probes.tree_figures import draw_trees
from bert_attn_jax.report.results import Result, Results
from bert_attn_jax.report.tables import number


def section(result: Result, results: Results) -> Section:
    probes, best = result["probes"], result["best"]
    blocks: list[Block] = [
        "A structural probe is a linear map of one layer's word vectors. After it, the squared"
        " distance between two words should be their distance in the dependency tree, or a word's"
        " squared norm its depth. UUAS is the share of the tree's edges, punctuation aside, that"
        " the predicted distances recover.",
        *about_data(result),
    ]
    has_seeds = len({probe["seed"] for probe in probes}) > 1
    seeds = " A band spans the seeds, around their mean." if has_seeds else ""
    if len({probe["layer"] for probe in probes}) > 1:
        blocks.append(
            Figure(
                "structural_probe_layers",
                lambda: draw_sweep(result, "layer"),
                "Where the tree is, layer by layer",
                f"Dev scores. Layer 0 is the embeddings.{seeds}",
            )
        )
    if len({probe["rank"] for probe in probes}) > 1:
        blocks.append(
            Figure(
                "structural_probe_ranks",
                lambda: draw_sweep(result, "rank"),
                "How many dimensions the tree needs",
                f"Dev scores, at each task's best layer.{seeds}",
            )
        )
    for split in scored_splits(result):
        table = _table(result, split, has_seeds)
        is_long = len(table.rows) > 20 or split != "dev"
        blocks.append(Details(f"All scores on {split}", [table]) if is_long else table)
    if result["examples"]:
        blocks.append(
            Figure(
                "structural_probe_trees",
                lambda: draw_trees(result["examples"]),
                "Gold trees, above, and predicted trees, below",
                f"Dev sentences drawn at random, under the probe of {_place(best['distance'])}."
                " Edges of punctuation are not scored, and not drawn.",
            )
        )
    histories = {
        f"{task.capitalize()}, {_place(member)}": matching(probes, **member)[0]["training"]
        for task, member in best.items()
    }
    blocks.append(learning_curves("structural_probe", histories))
    return Section("Structural probes", blocks, _finding(result))


def scores(result: Result) -> list[Score]:
    found = []
    for layer, rank in sorted({(probe["layer"], probe["rank"]) for probe in result["probes"]}):
        for split in scored_splits(result):
            for metric in metrics_of(result):
                entries = matching(result["probes"], task=metric.task, layer=layer, rank=rank)
                label = f"{metric.title}, layer {layer}, rank {rank}, {split}"
                found.append(Score(label, spread(entries, split, metric)[0], metric.format))
    return found


def _place(member: Result) -> str:
    return f"layer {member['layer']}, rank {member['rank']}"


def _finding(result: Result) -> str:
    metric = metrics_of(result)[0]
    best = result["best"][metric.task]
    entries = matching(result["probes"], task=metric.task, layer=best["layer"], rank=best["rank"])
    value = number(spread(entries, "dev", metric)[0], metric.format)
    finding = f"{metric.title} on dev reaches {value}, at {_place(best)}"
    if chain := matching(result["baselines"], name="chain", task=metric.task):
        finding += f"; a chain of words has {number(chain[0]['dev'][metric.key], metric.format)}"
    return finding + "."


def _table(result: Result, split: str, has_seeds: bool) -> Table:
    metrics, entries = metrics_of(result), result["probes"] + result["baselines"]
    rows: list[list[Cell]] = []
    for name, layer, rank in dict.fromkeys((e.get("name"), e["layer"], e["rank"]) for e in entries):
        row: list[Cell] = [BASELINE_TITLES.get(name, "Probe"), layer, rank]
        for metric in metrics:
            group = matching(entries, name=name, task=metric.task, layer=layer, rank=rank)
            mean, *bounds = spread(group, split, metric)
            row.append(Estimate(mean, bounds) if len(group) > 1 else mean)
        rows.append(row)
    columns = [Column("Layer", "d"), Column("Rank", "d")]
    columns += [Column(metric.title, metric.format) for metric in metrics]
    over_seeds = ": the mean over the seeds, with the lowest and the highest" if has_seeds else ""
    return Table(["System", *columns], rows, caption=f"Scores on {split}{over_seeds}.")
