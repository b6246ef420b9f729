"""What `trees` and `atlas` write."""

from typing import Any

from bert_attn_jax.results.common import Format

TREES: Format[Any] = Format("trees", dict, 1)
ATLAS: Format[Any] = Format("atlas", dict, 1)
