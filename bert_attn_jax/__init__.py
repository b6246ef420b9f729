"""See what a BERT-family model attends to, and how it lays out syntax and meaning.

The names listed here are the public interface. Submodules are internal, and may change.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bert_attn_jax.benchmarks.bench import bench as bench
    from bert_attn_jax.errors import BertAttnError as BertAttnError
    from bert_attn_jax.geometry.tree_embeddings import has_power_embedding as has_power_embedding
    from bert_attn_jax.geometry.tree_embeddings import power_embedding as power_embedding
    from bert_attn_jax.geometry.tree_embeddings import (
        random_branch_embedding as random_branch_embedding,
    )
    from bert_attn_jax.model.loading import Model as Model
    from bert_attn_jax.model.loading import load_model as load_model
    from bert_attn_jax.pipelines.analyze import analyze as analyze
    from bert_attn_jax.pipelines.atlas import atlas as atlas
    from bert_attn_jax.pipelines.attend import attend as attend
    from bert_attn_jax.pipelines.concatenation import concatenation as concatenation
    from bert_attn_jax.pipelines.demo import demo as demo
    from bert_attn_jax.pipelines.export import export as export
    from bert_attn_jax.pipelines.extract import extract as extract
    from bert_attn_jax.pipelines.extract_attention import extract_attention as extract_attention
    from bert_attn_jax.pipelines.loaded_probe import Probe as Probe
    from bert_attn_jax.pipelines.loaded_probe import load_probe as load_probe
    from bert_attn_jax.pipelines.parse import parse as parse
    from bert_attn_jax.pipelines.probe_attention import probe_attention as probe_attention
    from bert_attn_jax.pipelines.probe_edges import probe_edges as probe_edges
    from bert_attn_jax.pipelines.probe_senses import probe_senses as probe_senses
    from bert_attn_jax.pipelines.probe_structure import probe_structure as probe_structure
    from bert_attn_jax.pipelines.report import make_report as make_report
    from bert_attn_jax.pipelines.saved_centroids import load_centroids as load_centroids
    from bert_attn_jax.pipelines.senses import senses as senses
    from bert_attn_jax.pipelines.trees import trees as trees
    from bert_attn_jax.pipelines.view import view as view
    from bert_attn_jax.probes.parses import Parse as Parse
    from bert_attn_jax.store.item import Item as Item
    from bert_attn_jax.store.store import Store as Store
    from bert_attn_jax.store.store import open_store as open_store

# JAX would take 75% of a GPU at its first use, which leaves no room for PyTorch beside it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Imported on first use, so that --help and open_store don't wait for JAX.
_MODULE_OF = {
    "BertAttnError": "errors",
    "Item": "store.item",
    "Model": "model.loading",
    "Parse": "probes.parses",
    "Probe": "pipelines.loaded_probe",
    "Store": "store.store",
    "analyze": "pipelines.analyze",
    "atlas": "pipelines.atlas",
    "attend": "pipelines.attend",
    "bench": "benchmarks.bench",
    "concatenation": "pipelines.concatenation",
    "demo": "pipelines.demo",
    "export": "pipelines.export",
    "extract": "pipelines.extract",
    "extract_attention": "pipelines.extract_attention",
    "has_power_embedding": "geometry.tree_embeddings",
    "load_centroids": "pipelines.saved_centroids",
    "load_model": "model.loading",
    "load_probe": "pipelines.loaded_probe",
    "make_report": "pipelines.report",
    "open_store": "store.store",
    "parse": "pipelines.parse",
    "power_embedding": "geometry.tree_embeddings",
    "probe_attention": "pipelines.probe_attention",
    "probe_edges": "pipelines.probe_edges",
    "probe_senses": "pipelines.probe_senses",
    "probe_structure": "pipelines.probe_structure",
    "random_branch_embedding": "geometry.tree_embeddings",
    "senses": "pipelines.senses",
    "trees": "pipelines.trees",
    "view": "pipelines.view",
}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
