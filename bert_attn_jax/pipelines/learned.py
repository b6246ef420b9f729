"""Saves what a run learned from hidden states, and checks that a later run reads text alike."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.pipelines.run import Run
from bert_attn_jax.probes.saved import SavedProbe
from bert_attn_jax.settings.common import ModelSettings

# Not --pooling, which shapes attention alone.
_SHAPE_HIDDEN_STATES = ("segment_ids", "keep_mask")


def write_learned(
    run: Run,
    file: str,
    kind: str,
    arrays: Mapping[str, np.ndarray],
    layer: int,
    details: Mapping[str, Any],
) -> None:
    model = run.model
    source = f"{model.name}@{model.revision}" if model.revision else model.name
    source = os.path.abspath(source) if os.path.isdir(source) else source
    settings = {name: getattr(run.settings, name) for name in _SHAPE_HIDDEN_STATES}
    run.claim(file)
    SavedProbe(kind, arrays, source, model.identity(), layer, settings, details).write(
        run.folder, file
    )


def require_same_reading(probe: SavedProbe, settings: ModelSettings) -> None:
    for name in _SHAPE_HIDDEN_STATES:
        ours = getattr(settings, name)
        if (theirs := probe.settings.get(name, ours)) != ours:
            raise BertAttnError(
                f"{probe.path} was trained with --{name}={theirs}, but this run has {ours}."
                f" Pass --{name}={theirs}"
            )
