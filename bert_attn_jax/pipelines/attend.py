"""A few sentences → their arrays, in memory and in float32."""

from bert_attn_jax.engine.extraction import as_sentence, chosen_layout, items_in_memory
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.settings.attention import AttendSettings
from bert_attn_jax.settings.base import takes
from bert_attn_jax.store.item import Item


@takes(AttendSettings)
def attend(settings: AttendSettings) -> Item:
    """One sentence's attention and hidden states, as a store's item would have them.

    A head's map is the softmax of its scores, QKᵀ/√d in BERT, in float32. Each row sums to 1, and
    is zero where the model's mask forbids a pair. Nothing is written.

    Example:
        >>> attend("The cat sat.").attention.shape  # [layer, head, from, to]
        (12, 12, 6, 6)
    """
    model = load_model(settings.model)
    layout = chosen_layout(settings, model.config, "float32")
    items = items_in_memory(model, settings, [as_sentence(settings.text, settings.pair)], layout)
    if len(items) > 1:
        raise BertAttnError(f"the input splits into {len(items)} parts; extract keeps them all")
    return items[0]
