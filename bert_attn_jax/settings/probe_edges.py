"""The settings of `probe_edges`."""

from dataclasses import dataclass
from typing import Annotated

from bert_attn_jax.settings.base import Help
from bert_attn_jax.settings.probing import LearningRate, Patience, ProbeSettings, RateDecay


@dataclass(frozen=True, kw_only=True)
class ProbeEdgesSettings(ProbeSettings):
    relations: Annotated[
        int, Help("How many of the commonest training relations to tell apart.", minimum=2)
    ] = 30
    l2: Annotated[
        float, Help("The strength of the penalty on the weights' squares.", minimum=1e-12)
    ] = 1e-4
    cross_check: Annotated[
        bool, Help("Fit scikit-learn's logistic regression to the same pairs, for comparison.")
    ] = True
    learning_rate: LearningRate = 0.01
    rate_decay: RateDecay = 0.25
    patience: Patience = 3
