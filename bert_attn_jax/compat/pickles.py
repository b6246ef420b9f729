"""Writes pickles for Clark et al.'s notebooks, which load in an old environment too."""

import logging
import pickle
from collections.abc import Iterable, Sequence
from typing import IO, Any

import jax
import numpy as np
from jaxtyping import Float64

from bert_attn_jax.analyses.divergence import summed_divergences, unfold
from bert_attn_jax.compat.output import exported
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine.devices import use_compilation_cache
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.results.attention import DISTANCES
from bert_attn_jax.settings.compat import ExportSettings
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import MANIFEST
from bert_attn_jax.store.store import Store

logger = logging.getLogger(__name__)

Example = dict[str, Any]

# In the original tool's order of preference.
FORMS = ("tokens", "text", "words")
_UNIFORM_SHARE = 0.001
_summed_divergences = jax.jit(summed_divergences)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy 2's own pickles name numpy._core, which the notebooks' NumPy 1 lacks.
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


class StreamedList:
    """Loads as a plain list, but is written an item at a time."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = items

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self._items)


def write_pickle(value: Any, file: IO[bytes]) -> None:
    pickler = _Pickler(file, protocol=4)
    # Otherwise it would keep every array that it has written, in case one recurs.
    pickler.fast = True
    pickler.dump(value)


def require_frame(model: str, *, causal: bool, ends: Sequence[str]) -> None:
    """The notebooks expect [CLS] … [SEP]. `ends` are this model's first and last piece."""
    if causal:
        raise BertAttnError(
            f"{model} is a decoder, but Clark et al.'s notebooks expect [CLS] … [SEP] and attention"
            " in both directions: they would drop its last word, and score pairs that its mask"
            " forbids. Use bert-attn analyze, or extract and open_store"
        )
    if list(ends) != ["[CLS]", "[SEP]"]:
        logger.warning(
            "General_Analysis.ipynb looks for [CLS] and [SEP] by name, so write %s there instead",
            " and ".join(ends),
        )


def write_attention(folder: Folder, settings: ExportSettings, file: IO[bytes]) -> None:
    store = _with_attention(folder)
    model, tokens = store.manifest["model"], store[0].tokens
    require_frame(model["name"], causal=model.get("causal", False), ends=(tokens[0], tokens[-1]))
    made_with = store.manifest["settings"]
    if store.level == "word" and made_with["pooling"] != "first":
        logger.info("A word is the mean of its pieces here; the original tool has --pooling=first")
    write_pickle(StreamedList(map(stored_example, exported(store, settings))), file)


def write_distances(folder: Folder, settings: ExportSettings, file: IO[bytes]) -> None:
    if folder.exists(DISTANCES.file) and not settings.smoothed_sum:
        result = DISTANCES.read(folder)
        logger.info("The distances are those of %s", folder.path_of(DISTANCES.file))
        write_pickle(np.array(result["divergence"], np.float64), file)
        return
    if folder.exists(DISTANCES.file) and not folder.exists(MANIFEST):
        raise BertAttnError(
            f"--smoothed_sum needs the maps, but {folder} has no store. Run extract"
        )
    store = _with_attention(folder)
    model = store.manifest["model"]
    if settings.smoothed_sum and (model.get("causal") or "windows" in store.manifest):
        raise BertAttnError(
            f"--smoothed_sum would give weight to pairs that the mask of {model['name']} forbids."
            " Leave out that flag"
        )
    items = exported(store, settings)
    write_pickle(head_distances(items, smoothed_sum=settings.smoothed_sum), file)


def _with_attention(folder: Folder) -> Store:
    store = Store(folder)
    if not store.layers:
        raise BertAttnError(f"{folder} has no attention maps. Extract them with --layers")
    model = store.manifest["model"]
    if (len(store.layers), len(store.heads)) != (model["layers"], model["heads"]):
        logger.warning(
            "Only layers %s and heads %s were extracted, so the notebooks will misnumber them",
            list(store.layers),
            list(store.heads),
        )
    for reason, count in store.manifest["skipped"].items():
        logger.warning("The store lacks %d skipped inputs: %s", count, reason)
    return store


def stored_example(item: Item) -> Example:
    """A store's item as the notebooks read it."""
    sentence = item.sentence
    example = as_example(sentence)
    if item.text != " ".join(example["words"]):
        example["text"] = item.text
    if sentence.heads is None:
        # An input that was cut keeps its fields, but the whole sentence's tree no longer fits it.
        for name in ("heads", "relns"):
            if isinstance(example.get(name), list) and len(example[name]) > len(example["words"]):
                del example[name]
    return example | {"tokens": item.tokens, "attns": item.attention.astype(np.float16, copy=False)}


def as_example(sentence: Sentence) -> Example:
    example = dict(sentence.fields)
    for name in (*FORMS, "text_pair", "words_pair", "heads", "relations", "upos", "xpos"):
        if (value := getattr(sentence, name)) is not None:
            key = "relns" if name == "relations" else name
            example[key] = value if isinstance(value, str) else list(value)
    return example


def head_distances(
    items: Iterable[Item], *, smoothed_sum: bool
) -> Float64[np.ndarray, "head head"]:
    """The Jensen-Shannon divergence of two heads' rows, as a mean over all rows.

    With `smoothed_sum` it is Clark et al.'s: a sum, after mixing in 0.1% of uniform attention.
    """
    use_compilation_cache()
    total, rows, heads = np.zeros(()), 0, 0
    for item in items:
        attention = item.attention
        length = attention.shape[-1]
        maps = attention.reshape(-1, length, length).astype(np.float32)
        if smoothed_sum:
            maps = (1 - _UNIFORM_SHARE) * maps + _UNIFORM_SHARE / length
        # Padding costs no arithmetic there, whereas each new size is compiled anew.
        padding = (0, max(32, 1 << (length - 1).bit_length()) - length)
        sums = _summed_divergences(np.pad(maps, ((0, 0), padding, padding)), length)
        total, rows, heads = total + np.asarray(sums, np.float64), rows + length, len(maps)
    return unfold(np.maximum(total, 0) / (1 if smoothed_sum else rows), heads)
