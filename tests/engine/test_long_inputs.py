"""Inputs of thousands of pieces, which only the later families take."""

import dataclasses
import json

import jax
import pytest

from bert_attn_jax import BertAttnError, analyze, extract, load_model
from bert_attn_jax.analyses.targets import SurfaceReducer
from bert_attn_jax.benchmarks.dry_run import Job, cost_of
from bert_attn_jax.engine.devices import default_memory_bytes
from bert_attn_jax.engine.reducer import Needs
from tests.model.architectures import write_architecture

QUIET = {"progress": False, "memory_gb": 0.001}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    return load_model(write_architecture("modernbert", folder, max_position_embeddings=8192))


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "long.txt").write_text("a " * 699 + "b\n")
    return tmp_path / "long.txt"


def test_an_input_whose_maps_do_not_fit_is_refused(model, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_attn_jax.model.memory.free_room", lambda: (10**7, "this machine"))
    # Nine maps of 768 by 768: twice over in float32, with 0.1 MB of results; or once in float16,
    # beside one head's scores and map.
    with pytest.raises(BertAttnError, match=r"702 pieces takes at least 42\.6 MB .* for 10 MB"):
        analyze(corpus, tmp_path / "a", model=model, analyses="distances", **QUIET)
    with pytest.raises(BertAttnError, match=r"at least 15\.3 MB"):
        extract(corpus, tmp_path / "b", model=model, **QUIET)


@pytest.mark.slow
def test_figure_one_takes_only_the_start_of_a_long_input(model, corpus, tmp_path):
    results = analyze(corpus, tmp_path / "out", model=model, analyses="surface", report=False)
    (example,) = json.loads((tmp_path / "out/surface_examples.json").read_text())["examples"]
    assert (results["surface"]["pieces"], len(example["tokens"])) == (702, 102)


@pytest.mark.slow
def test_surface_holds_only_a_few_of_twelve_heads_maps_of_4096_pieces(model, dry_running):
    config, device = dataclasses.replace(model.config, heads=12, dim=96), jax.devices()[0]
    job = Job((SurfaceReducer(Needs.all_heads(config), (1, 2)),), "float32", 4096, 4096)
    peak = cost_of(job, config, device, default_memory_bytes(device)).peak_bytes
    assert peak < 8 * 4 * 4096**2
