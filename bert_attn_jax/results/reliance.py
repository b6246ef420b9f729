"""The attention probes' names, and what each of them has for every head."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bert_attn_jax.numbering import parse_head
from bert_attn_jax.results.probes import AttentionProbes
from bert_attn_jax.results.statistics import Statistic

TITLES = {
    "right_branching": "The next word",
    "distances_words": "Distances and word vectors",
    "random_init": "Untrained attention and word vectors",
    "attention": "Attention",
    "attention_words": "Attention and word vectors",
}
_WEIGHT = "The weight that the probe learned for this head's attention from a"
# Each number's label, meaning and format.
_NUMBERS = {
    "uas_drop": ("UAS lost", "The dev UAS that the probe loses without this head.", ".1%"),
    "dependent_to_head": ("Weight, word → parent", f"{_WEIGHT} word to its parent.", ".1f"),
    "head_to_dependent": ("Weight, parent → word", f"{_WEIGHT} parent to its word.", ".1f"),
}


def statistics(result: AttentionProbes) -> Iterator[Statistic]:
    shape = result["layers"], result["heads"]
    for probe in result["probes"]:
        heads: list[Any] = probe.get("heads", [])
        for key, (label, meaning, format_) in _NUMBERS.items():
            values = np.full(shape, np.nan)
            for one in heads:
                values[parse_head(one["head"], *shape)] = np.nan if one[key] is None else one[key]
            yield Statistic(
                "attention_probe",
                "Attention probes",
                f"{probe['name']} {key}",
                f"{label}: {TITLES[probe['name']].lower()}",
                meaning,
                values,
                format=format_,
            )
