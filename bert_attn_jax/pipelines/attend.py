"""A few sentences → their arrays, in memory and in float32."""

from collections.abc import Mapping
from typing import Any

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.stream import Stream
from bert_attn_jax.engine.extraction import as_sentence, chosen_layout, items_in_memory
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.settings.attention import AttendSettings
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.common import ReadSettings
from bert_attn_jax.settings.corpora import InMemory, is_table


@takes(AttendSettings)
def attend(settings: AttendSettings) -> Any:
    """One sentence's attention and hidden states, as an `Item`; of a corpus in memory, a list.

    A head's map is the softmax of its scores, QKᵀ/√d in BERT, in float32. Each row sums to 1, and
    is zero where the model's mask forbids a pair. Nothing is written.

    Example:
        >>> attend("The cat sat.").attention.shape  # [layer, head, from, to]
        (12, 12, 6, 6)
        >>> len(attend(corpus(["The cat sat.", "It was old."])))
        2
    """
    text: Any = settings.text
    has_records = isinstance(text, tuple) and any(isinstance(one, Mapping) for one in text)
    # A Series of strings is one sentence's words, as a list of them is.
    if is_table(text) and getattr(text, "ndim", 1) == 1 and all(isinstance(w, str) for w in text):
        text = tuple(text)
    is_corpus = has_records or isinstance(text, InMemory) or is_table(text)
    sentences = list(_read(text, settings)) if is_corpus else [as_sentence(text, settings.pair)]
    model = load_model(settings.model)
    layout = chosen_layout(settings, model.config, "float32")
    items = items_in_memory(model, settings, sentences, layout)
    if is_corpus:
        return items
    if len(items) > 1:
        raise BertAttnError(f"the input splits into {len(items)} parts; extract keeps them all")
    return items[0]


def _read(given: Any, settings: AttendSettings) -> Stream:
    if settings.pair is not None:
        raise BertAttnError("pair goes with one sentence. In a corpus, name it with pair_column")
    columns = ReadSettings(text_column=settings.text_column, pair_column=settings.pair_column)
    return iter(open_corpus(given, columns))
