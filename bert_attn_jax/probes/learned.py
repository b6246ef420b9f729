"""Saves what a run learned from a model, and checks that a later run reads text alike."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.probes.saved import SavedProbe
from bert_attn_jax.probes.training import Trained
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.common import ModelSettings

# New text must be read with the same values of these.
_READING = ("segment_ids", "keep_mask", "pooling")


def write_learned(
    run: Run,
    file: str,
    kind: str,
    arrays: Mapping[str, np.ndarray],
    layer: int | None,
    details: Mapping[str, Any],
) -> None:
    model = run.model
    settings = {name: getattr(run.settings, name) for name in _READING}
    probe = SavedProbe(kind, arrays, model.source, model.identity(), layer, settings, dict(details))
    probe.write(run.folder, file)


def require_same_reading(probe: SavedProbe, settings: ModelSettings) -> None:
    # Pooling shapes attention alone.
    for name in (one for one in _READING if one != "pooling" or probe.layer is None):
        ours = getattr(settings, name)
        if (theirs := probe.settings.get(name, ours)) != ours:
            raise BertAttnError(
                f"{probe.path} was trained with --{name}={theirs}, but this run has {ours}."
                f" Pass --{name}={theirs}"
            )


def caution_if_gaining(run: Run, trained: Mapping[str, Trained], epochs: int, of: str = "") -> None:
    if gaining := [name for name, one in trained.items() if one.history.best_epoch == epochs]:
        run.account.caution(
            f"{len(gaining)} of {len(trained)} probes{of}, such as {gaining[0]}, were still gaining"
            f" after --epochs={epochs}, so their scores may be too low"
        )
