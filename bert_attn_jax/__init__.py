"""See what a BERT-family model attends to, and how it lays out syntax and meaning.

The names listed here are the public interface. Submodules are internal, and may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bert_attn_jax.errors import BertAttnError as BertAttnError
    from bert_attn_jax.model.loading import Model as Model
    from bert_attn_jax.model.loading import load_model as load_model
    from bert_attn_jax.pipelines.analyze import analyze as analyze
    from bert_attn_jax.pipelines.attend import attend as attend
    from bert_attn_jax.pipelines.demo import demo as demo
    from bert_attn_jax.pipelines.extract import extract as extract
    from bert_attn_jax.pipelines.report import make_report as make_report
    from bert_attn_jax.pipelines.view import view as view
    from bert_attn_jax.store.item import Item as Item
    from bert_attn_jax.store.store import Store as Store
    from bert_attn_jax.store.store import open_store as open_store

# Imported on first use, so that --help and open_store don't wait for JAX.
_MODULE_OF = {
    "BertAttnError": "errors",
    "Item": "store.item",
    "Model": "model.loading",
    "Store": "store.store",
    "analyze": "pipelines.analyze",
    "attend": "pipelines.attend",
    "demo": "pipelines.demo",
    "extract": "pipelines.extract",
    "load_model": "model.loading",
    "make_report": "pipelines.report",
    "open_store": "store.store",
    "view": "pipelines.view",
}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
