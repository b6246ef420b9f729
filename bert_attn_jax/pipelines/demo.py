"""Every attention analysis, on the bundled sample."""

import logging
import typing

from bert_attn_jax.analyses.analysis import Result
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.analyze import analyze
from bert_attn_jax.sample import SAMPLE_PATH
from bert_attn_jax.settings.attention import AnalysisName, DemoSettings
from bert_attn_jax.settings.base import takes

logger = logging.getLogger(__name__)

# The paper's 100 words would leave the sample only a few relations.
_MIN_COUNT = 25


@takes(DemoSettings)
def demo(settings: DemoSettings) -> dict[str, Result]:
    """Runs `analyze` on a small model-labelled sample, and returns its results by name."""
    model = load_model(settings.model)
    analyses = list(typing.get_args(AnalysisName))
    if model.encoder.head is None or model.tokenizer.mask_id is None:
        logger.warning("%s has no masked-LM head, so importance is left out", model.name)
        analyses.remove("importance")
    shared: dict[str, typing.Any] = vars(settings) | {"model": model}
    return analyze(SAMPLE_PATH, analyses=analyses, min_count=_MIN_COUNT, **shared)
