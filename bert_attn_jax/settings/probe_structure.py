"""The settings of `probe_structure`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from bert_attn_jax.settings.base import Help, Numbers
from bert_attn_jax.settings.probing import ProbeSettings

Task = Literal["distance", "depth"]
Baseline = Literal["chain", "layer0", "decay", "random", "none"]


@dataclass(frozen=True, kw_only=True)
class ProbeStructureSettings(ProbeSettings):
    tasks: Annotated[
        Sequence[Task] | Task, Help("Tree distances between words, their depths, or both.")
    ] = ("distance", "depth")
    layers: Annotated[
        Numbers, Help("Hidden layers to probe; 0 is the embeddings: 7, 0,6-8 or all.")
    ] = "all"
    ranks: Annotated[
        Numbers | None,
        Help("Ranks to try, such as 8,32,128. By default 128, or the model's width if less."),
    ] = None
    seeds: Annotated[
        Numbers | None,
        Help("A probe is started from each of these seeds, such as 0-4. By default, from --seed."),
    ] = None
    baselines: Annotated[
        Sequence[Baseline] | Baseline,
        Help(
            "A left-to-right chain, and probes of the largest rank on layer 0, on layer 0 averaged"
            " with decaying weights, and on an encoder with random weights (a second extraction)."
        ),
    ] = ("chain", "layer0", "decay", "random")
    random_layers: Annotated[
        Numbers | None,
        Help("The random encoder's layers to probe. By default, the middle one of --layers."),
    ] = None
    examples: Annotated[
        int,
        Help("Dev sentences drawn for the report; 0 keeps all text out of the results.", 0, 50),
    ] = 4
