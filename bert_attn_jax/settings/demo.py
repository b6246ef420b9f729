"""The settings of `demo`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from bert_attn_jax.settings.analyze import Weighting
from bert_attn_jax.settings.base import Help
from bert_attn_jax.settings.common import ModelSettings, OutputDir, OutputSettings


@dataclass(frozen=True)
class DemoSettings(ModelSettings, OutputSettings):
    output_dir: OutputDir = "bert-attn-demo"
    _: KW_ONLY
    weighting: Weighting = "attention"
    seed: Annotated[int, Help("Seeds everything random.", minimum=0)] = 0
