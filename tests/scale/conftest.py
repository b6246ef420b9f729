import functools

import pytest

from bert_attn_jax.cli.main import run
from bert_attn_jax.model.loading import Model
from tests.scale.processes import LAUNCHER_VARIABLES
from tests.scale.runs import arguments, write_treebank


@pytest.fixture(scope="package")
def corpus(tmp_path_factory):
    return write_treebank(tmp_path_factory.mktemp("corpus") / "in.conllu")


@pytest.fixture(scope="package")
def uninterrupted(corpus, tmp_path_factory):
    """A function from a command to the folder of one plain run of it."""

    @functools.cache
    def folder_of(command):
        folder = tmp_path_factory.mktemp(command)
        assert run(arguments(command, corpus, folder)) == 0
        return folder

    return folder_of


@pytest.fixture(autouse=True)
def _model_loaded_once(small_model, monkeypatch):
    def load(model):
        return model if isinstance(model, Model) else small_model

    for module in ("extract", "analyze"):
        monkeypatch.setattr(f"bert_attn_jax.pipelines.{module}.load_model", load)


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch):
    """These tests may themselves run under srun or mpirun, or in a Kubernetes Job."""
    for name in LAUNCHER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
