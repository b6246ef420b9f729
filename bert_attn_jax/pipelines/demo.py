"""Clark et al.'s analyses, on the bundled sample."""

import logging
from typing import Any

from bert_attn_jax.analyses.analysis import analysis_named
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.analyze import analyze
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.sample import SAMPLE_PATH
from bert_attn_jax.settings.attention import DemoSettings

logger = logging.getLogger(__name__)

# The paper's 100 words would leave the sample only a few relations.
_MIN_COUNT = 25
# With any other list, it would refuse the folder of an earlier demo as another run's.
_ANALYSES = ("surface", "distances", "syntax", "coreference", "importance")


@gives_results(DemoSettings)
def demo(settings: DemoSettings) -> dict[str, Any]:
    """Runs `analyze` on a small model-labelled sample, and returns its results by name."""
    model = load_model(settings.model)
    analyses = []
    for name in _ANALYSES:
        if unfit := analysis_named(name).why_unfit(model):
            logger.warning("%s, and is left out", unfit)
        else:
            analyses.append(name)
    shared: dict[str, Any] = vars(settings) | {"model": model, "analyses": analyses}
    return analyze(SAMPLE_PATH, min_count=_MIN_COUNT, **shared)
