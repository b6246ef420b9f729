"""One head's score on one relation, from a syntax result."""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.numbering import parse_head
from bert_attn_jax.results.attention import Direction
from bert_attn_jax.results.common import ends


class HeadScore(NamedTuple):
    accuracy: float
    # The 95% interval over sentences. None where there are too few for one.
    interval: tuple[float, float] | None
    # How many words have the relation.
    words: int
    # The accuracy of the best fixed offset.
    baseline: float


def head_score(
    results: Mapping[str, Any],
    head: str,
    relation: str = "all",
    direction: Direction = "dependent_to_head",
) -> HeadScore:
    """A fixed head's accuracy on a relation, however rare that is.

    The best head of a result may change from one checkpoint to the next, and is chosen on the
    sentences that score it. A head that is named beforehand has neither fault.

    Args:
        results: what `analyze` returned, or the content of syntax.json.
        head: such as "8-10".
        relation: as the treebank spells it, or "all".
        direction: with "head_to_dependent", the parent attends to the word.

    Example:
        head_score(analyze("dev.conllu", analyses="syntax"), "8-10", "obj").accuracy
    """
    syntax = results.get("syntax", results)
    if "table" not in syntax:
        raise BertAttnError("these results have no syntax. Run analyze on a treebank")
    if direction not in get_args(Direction):
        raise BertAttnError(f"direction is {' or '.join(get_args(Direction))}, not {direction!r}")
    rows = syntax["relations"] | syntax["other_relations"]
    if relation not in rows:
        close = difflib.get_close_matches(relation, rows, cutoff=0.5) or list(rows)[:20]
        raise BertAttnError(
            f"no scored word of this corpus has the relation {relation!r}. Some have"
            f" {', '.join(close)}"
        )
    layer, number = parse_head(head, syntax["layers"], syntax["heads"])
    table, row = syntax["table"][relation][direction], rows[relation]
    interval = ends(table["interval"], layer, number) if table["interval"] else None
    accuracy = table["accuracy"][layer][number]
    return HeadScore(accuracy, interval, row["count"], row["baseline_accuracy"])
