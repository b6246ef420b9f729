"""The settings of `probe_attention`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from bert_attn_jax.settings.base import Help, PathLike
from bert_attn_jax.settings.probing import LearningRate, Patience, ProbeSettings, RateDecay

ProbeName = Literal[
    "right_branching", "distances_words", "random_init", "attention", "attention_words"
]
PROBE_NAMES: tuple[ProbeName, ...] = get_args(ProbeName)


@dataclass(frozen=True, kw_only=True)
class ProbeAttentionSettings(ProbeSettings):
    word_vectors: Annotated[
        PathLike | None,
        Help(
            "GloVe or word2vec vectors, as text. By default, the model's own word embeddings.",
            decides_result=False,
        ),
    ] = None
    probes: Annotated[
        Sequence[ProbeName] | ProbeName,
        Help("Which rows of Clark et al.'s Table 3. random_init takes a second extraction."),
    ] = PROBE_NAMES
    learning_rate: LearningRate = 0.04
    rate_decay: RateDecay = 0.25
    patience: Patience = 3
