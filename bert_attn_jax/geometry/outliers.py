"""A caution about layers in which a few words' vectors outweigh all the others."""

import itertools

import numpy as np
from jaxtyping import Bool, Float

from bert_attn_jax.engine.extraction import has_unbounded_states
from bert_attn_jax.results.wording import in_layers
from bert_attn_jax.runs.run import Run
from bert_attn_jax.store.store import Store

_TIMES_THE_MEDIAN = 20
_SAMPLED_INPUTS = 1000


def has_outliers(lengths: Float[np.ndarray, "layer word"]) -> Bool[np.ndarray, " layer"]:
    return lengths.max(axis=1) > _TIMES_THE_MEDIAN * np.median(lengths, axis=1)


def caution_of_outliers(run: Run, name: str, store: Store) -> None:
    """Of a store of tagged words. A norm after each layer leaves no such words."""
    if not has_unbounded_states(run.model):
        return
    sample = itertools.islice(store, _SAMPLED_INPUTS)
    lengths = np.hstack([np.linalg.norm(item.hidden, axis=-1) for item in sample])
    if lengths.size and (layers := np.array(store.hidden_layers)[has_outliers(lengths)].tolist()):
        run.account.caution(
            f"{in_layers(layers)}, some vectors of {name} are over {_TIMES_THE_MEDIAN} times as"
            " long as the median. A few such words decide a centroid or a principal component, so"
            " results there may say more of them than of word senses"
        )
