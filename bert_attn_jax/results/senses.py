"""What the commands on word senses write."""

from typing import Any

from bert_attn_jax.results.common import Format

SENSES: Format[Any] = Format("senses", dict, 1)
SEMANTIC_PROBE: Format[Any] = Format("semantic_probe", dict, 1)
CONCATENATION: Format[Any] = Format("concatenation", dict, 1)
