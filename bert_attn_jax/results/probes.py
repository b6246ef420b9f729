"""What the probes of treebanks write."""

from typing import Any

from bert_attn_jax.results.common import Format

ATTENTION_PROBE: Format[Any] = Format("attention_probe", dict, 1)
EDGE_PROBE: Format[Any] = Format("edge_probe", dict, 1)
STRUCTURAL_PROBE: Format[Any] = Format("structural_probe", dict, 1)
