import functools
import json
import os
from pathlib import Path
from unittest import mock

import jax
import jaxtyping
import pytest
import typeguard

ROOT = Path(__file__).parent.parent
SMALL_MODEL = "google/bert_uncased_L-2_H-128_A-2"
BLANK_SVG = b'<svg xmlns="http://www.w3.org/2000/svg" width="504pt" height="200pt"/>'

# Every test runs sharded, so that nothing comes to depend on there being one device.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
os.environ.setdefault("BERT_ATTN_CACHE", str(ROOT / ".test_cache"))

# The modules of array code, whose annotations and shapes are checked at every call.
# Not analyses.activations, whose arrays JAX also fills with placeholders.
ARRAY_CODE = {
    "analyses": "choices clustering distances divergence importance masks patterns reach targets",
    "compat": "hewitt pickles",
    "engine": "batching edit_steps edits extraction reducer step",
    "experiments": "ablation conditions head_sets",
    "geometry": "context_maps means projection tree_embeddings tree_fit",
    "model": "block encoder heads layers positions shared_blocks",
    "model.families": "deberta mpnet",
    "probes": "attention attention_parsers devices edge_pairs edges examples labels rescaling"
    " structural trees",
    "report.viewer": "maps page",
    "results": "scores significance",
    "store": "item masks",
    "word_senses": "centroids concatenation semantic",
}
jaxtyping.install_import_hook(
    [
        f"bert_attn_jax.{part}.{name}"
        for part, names in ARRAY_CODE.items()
        for name in names.split()
    ],
    "beartype.beartype",
)


@pytest.fixture(scope="session", autouse=True)
def _compilation_cache():
    from bert_attn_jax.engine.devices import use_compilation_cache

    use_compilation_cache()


@pytest.fixture(scope="session", autouse=True)
def _results_have_their_types():
    """Whatever result or record a test's run writes is held to its type, to the last entry."""
    from bert_attn_jax.results.common import Format

    write = Format.write

    def checked(format_, folder, content, **options):
        written = write(format_, folder, content, **options)
        require_type(json.loads(json.dumps(written)), format_.type)
        return written

    with mock.patch.object(Format, "write", checked):
        yield


def require_type(content, kind):
    every_item = typeguard.CollectionCheckStrategy.ALL_ITEMS
    typeguard.check_type(content, kind, collection_check_strategy=every_item)


@pytest.fixture(scope="session")
def small_model():
    """A real BERT of 2 layers and 2 heads, in memory."""
    from bert_attn_jax import load_model

    return load_model(SMALL_MODEL)


@pytest.fixture(scope="session")
def shared():
    """A folder with public corpora in data/ and independent answers in reference/."""
    folder = Path(os.environ.get("BERT_ATTN_TEST_DATA", ROOT.parent / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("needs the public corpora; see docs/development.md")
    return folder


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process. Returns (exit status, stdout, stderr)."""
    from bert_attn_jax.cli.main import run

    def call(*arguments):
        capsys.readouterr()
        return (run([str(argument) for argument in arguments]), *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def miniature(tmp_path_factory):
    """A function from a family's name to a model of 3 layers and 3 heads with seeded weights."""
    from bert_attn_jax import load_model
    from tests.model.families import make_miniature

    return functools.cache(
        lambda family: load_model(make_miniature(family, tmp_path_factory.mktemp(family)))
    )


@pytest.fixture(scope="session")
def architecture(tmp_path_factory):
    """A function from a name in `tests.model.architectures.FAMILIES` to its tiny seeded model."""
    from bert_attn_jax import load_model
    from tests.model.architectures import write_architecture

    return functools.cache(
        lambda family: load_model(write_architecture(family, tmp_path_factory.mktemp(family)))
    )


@pytest.fixture
def drawn(monkeypatch):
    """Leaves figures blank, for tests of everything else. Lists those that were to be drawn."""
    calls = []

    def render(draw):
        calls.append(draw)
        return {"png": b"", "svg": BLANK_SVG, "pdf": b""}

    monkeypatch.setattr("bert_attn_jax.report.drawing.render", render)
    return calls


@pytest.fixture
def dry_running(monkeypatch):
    """A dry run puts shapes in the place of arrays, which jaxtyping would refuse."""
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)
