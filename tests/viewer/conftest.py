import dataclasses
import functools

import pytest

from bert_attn_jax import analyze
from bert_attn_jax.sample import SAMPLE_PATH


@pytest.fixture(scope="session")
def analysis(small_model, tmp_path_factory):
    """A function from a model's layers and heads to the folder and the results of a real run."""

    @functools.cache
    def run(layers=2, heads=2):
        model, names = small_model, ["surface", "syntax", "coreference", "distances"]
        if (layers, heads) != (2, 2):
            config = dataclasses.replace(model.config, layers=layers, heads=heads)
            # Distances between hundreds of heads would take long.
            model, names = dataclasses.replace(model, config=config).randomized(), names[:-1]
        folder = tmp_path_factory.mktemp("analysis")
        options = {"analyses": names, "min_count": 10, "report": False, "progress": False}
        return folder, analyze(SAMPLE_PATH, folder, model=model, **options)

    return run
