"""The section for coreference.json: heads that find antecedents."""

from collections.abc import Iterator

from bert_attn_jax.numbering import parse_head
from bert_attn_jax.report.attention.relation_figures import figure_five
from bert_attn_jax.report.blocks import Block, Column, Estimate, Head, Note, Score, Section, Table
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import attention, wording
from bert_attn_jax.results.wording import counted, number

_BASELINES: dict[attention.Baseline, str] = {
    "nearest": "Nearest mention",
    "head_match": "Nearest with the same main word",
    "sieves": "Rule-based sieves",
}


def section(result: attention.CoreferenceResult, results: Results) -> Section:
    blocks: list[Block] = [
        "A head is right when a mention's main word attends most to the main word of an earlier"
        " mention of the same thing. Among earlier words, it chooses from all the words before."
        " Among earlier mentions, it chooses only from other mentions, as the baselines do, which"
        f" is easier. The scores cover {counted(result['count']['all'], 'mention')} in"
        f" {counted(result['documents'], 'document')}.",
        *map(Note, result["heuristics"]),
    ]
    # Otherwise the section on syntax has the figure, with this panel in it.
    if results.get(attention.SYNTAX) is None:
        blocks += figure_five(None, results.get(attention.COREFERENCE_EXAMPLES))
    labels, systems, heads = zip(*_systems(result), strict=True)
    columns = [Column("System", labels), Column("Head", heads)]
    for kind, title in wording.MENTION_TYPES.items():
        cells = [Estimate(system[kind], system["intervals"].get(kind)) for system in systems]
        columns.append(Column(f"{title} ({result['count'][kind]:,})", cells, ".1%"))
    caption = (
        "The best head is chosen on the mentions that it is scored on. Held out, it is chosen"
        f" on some {result['resampled']} and scored on the others. {wording.INTERVALS}"
    )
    best = result["earlier_words"]
    if "ceiling" in best:
        ceilings = [system.get("ceiling") for system in systems]
        columns.insert(3, Column("Ceiling", ceilings, ".1%"))
        caption += f" {wording.CEILING}"
    finding = (
        f"Head {best['head']} finds an antecedent for {number(best['all'], '.1%')} of mentions,"
        f" against {number(result['nearest']['all'], '.1%')} for the nearest mention and"
        f" {number(result['sieves']['all'], '.1%')} for rules."
    )
    return Section("Coreference", [*blocks, Table(columns, caption, "coreference")], finding)


def scores(result: attention.CoreferenceResult) -> list[Score]:
    return [
        Score(
            *(label, system["all"], ".1%", system["intervals"].get("all")),
            detail=head.name if head else "",
            statistic=(head and head.statistic) or Score.statistic,
            head=parse_head(head.name) if head else None,
        )
        for label, system, head in _systems(result)
    ]


def _systems(
    result: attention.CoreferenceResult,
) -> Iterator[tuple[str, attention.MentionScores, Head | None]]:
    for key, among in wording.CANDIDATES.items():
        yield (
            f"Best head {among}",
            result[key],
            Head(result[key]["head"], ("coreference", "all", key)),
        )
        if held_out := result[key]["held_out"]:
            yield f"Best head {among}, held out", held_out, None
    for rule, label in _BASELINES.items():
        yield label, result[rule], None
