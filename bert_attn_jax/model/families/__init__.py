"""The kinds of model that load. A new one is a `Family`, and a line here."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.families.albert import ALBERT
from bert_attn_jax.model.families.bert import BERT, DISTILBERT, ROBERTA, XLM_ROBERTA
from bert_attn_jax.model.families.deberta import DEBERTA
from bert_attn_jax.model.families.electra import ELECTRA
from bert_attn_jax.model.families.gpt2 import GPT2
from bert_attn_jax.model.families.gpt_neox import GPT_NEOX
from bert_attn_jax.model.families.llama import LLAMA, QWEN2, QWEN3
from bert_attn_jax.model.families.modernbert import MODERNBERT
from bert_attn_jax.model.families.mpnet import MPNET

# By the model_type in config.json.
FAMILIES = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": XLM_ROBERTA,
    "distilbert": DISTILBERT,
    "modernbert": MODERNBERT,
    "deberta-v2": DEBERTA,
    "mpnet": MPNET,
    "albert": ALBERT,
    "electra": ELECTRA,
    "gpt2": GPT2,
    "llama": LLAMA,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "gpt_neox": GPT_NEOX,
}
_UNSUPPORTED = {
    "add_cross_attention": "has cross-attention",
    "pruned_heads": "has pruned heads",
    "quantization_config": "is quantized",
    "per_layer_config": "has settings for single layers",
    "rope_interleaved": "turns neighbouring dimensions together",
    "use_bidirectional_attention": "is a decoder that was made bidirectional",
    "auto_map": "is defined by its repository's own code, which is never run",
}


def parse_config(raw: Mapping[str, Any], model: str) -> EncoderConfig:
    model_type = raw.get("model_type")
    if not model_type:
        raise BertAttnError(
            f"{model} names no model_type in its config.json, as early checkpoints don't."
            ' If it is a BERT, add "model_type": "bert" there'
        )
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise BertAttnError(
            f"{model} has model_type {model_type!r} in its config.json; the supported ones are"
            f" {', '.join(FAMILIES)}"
        )
    file, family = ConfigFile(raw, model), FAMILIES[model_type]
    for key, problem in _UNSUPPORTED.items():
        if raw.get(key):
            file.refuse(f"it {problem} ({key} in config.json)")
    config = family.read_config(file)
    if not config.causal and (flag := next(filter(raw.get, ("is_decoder", "is_causal")), None)):
        file.refuse(f"it is a decoder made of a {model_type}'s layers ({flag} in config.json)")
    if config.causal and raw.get("is_causal") is False:
        file.refuse("it is a decoder that was made bidirectional (is_causal in config.json)")
    if config.dim % config.heads and not config.stated_head_dim:
        raise BertAttnError(f"{model}: {config.heads} heads don't divide {config.dim} dimensions")
    if config.heads % config.key_value_heads:
        raise BertAttnError(
            f"{model}: {config.heads} heads can't share {config.key_value_heads} key-value heads"
        )
    # transformers saves sizes that were implied, which must not change the identity.
    implied: dict[str, Any] = {"stated_embedding_dim": config.dim}
    implied |= {
        "stated_key_value_heads": config.heads,
        "stated_head_dim": config.dim / config.heads,
    }
    implied = {key: 0 for key, size in implied.items() if getattr(config, key) == size}
    config = replace(config, **implied)
    is_tied = bool(raw.get("tie_word_embeddings", config.tied_output))
    # A token classifier's tensors have the same names, so only the architecture tells.
    has_labels = "ForSequenceClassification" in str(raw.get("architectures"))
    labels = label_names(raw) if has_labels else ()
    picks_one = raw.get("problem_type") in (None, "single_label_classification")
    return replace(config, tied_output=is_tied, labels=labels, picks_one_label=picks_one)


def label_names(raw: Mapping[str, Any]) -> tuple[str, ...]:
    names, count = raw.get("id2label"), raw.get("num_labels")
    names = names if isinstance(names, Mapping) else {}
    numbers = range(len(names) or (count if isinstance(count, int) else 2))
    return tuple(str(names.get(str(number), f"LABEL_{number}")) for number in numbers)
