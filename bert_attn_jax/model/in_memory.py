"""The config and the tokenizer of a transformers model that is in memory."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.repository import Repository
from bert_attn_jax.model.tokenization.loading import load_tokenizer
from bert_attn_jax.model.tokenization.tokenizer import Tokenizer

_ADVICE = "Give its tokenizer too: load_model(model, tokenizer=tokenizer)"


def config_of(network: Any) -> dict[str, Any]:
    """What `save_pretrained` would write as config.json."""
    if hasattr(network, "peft_config") and any("lora_" in key for key in network.state_dict()):
        raise BertAttnError(
            "this model has an adapter that is not merged. Pass its merge_and_unload(), or the"
            " folder that its save_pretrained() writes"
        )
    if not hasattr(network, "state_dict") or not hasattr(network, "save_pretrained"):
        raise BertAttnError(
            "a model is a name, a folder, a transformers model or what load_model returns, not"
            f" {type(network).__name__}. For other weights of a known model, pass"
            " load_model(name).with_weights(state_dict)"
        )
    written = json.loads(network.config.to_json_string(use_diff=False))
    # A user's subclass has the head of transformers' class.
    return written | {"architectures": [kind.__name__ for kind in type(network).__mro__]}


def unwrapped(network: Any) -> Any:
    """Without what `torch.compile` and data parallelism put around it."""
    for name in ("_orig_mod", "module"):
        if name in getattr(network, "_modules", ()):
            return unwrapped(getattr(network, name))
    return network


def name_of(network: Any) -> str:
    """Never the name that it was loaded by, since its weights may have changed since."""
    return f"{network.name_or_path or type(network).__name__} in memory"


def tokenizer_of(network: Any, given: Any, config: EncoderConfig) -> Tokenizer:
    if hasattr(given, "save_pretrained"):
        with tempfile.TemporaryDirectory() as folder:
            given.save_pretrained(folder)
            Path(folder, "config.json").write_text(json.dumps(config_of(network)))
            repository = Repository(folder)
            repository.name = name_of(network)
            return load_tokenizer(repository, causal=config.causal)
    if not isinstance(given, str | os.PathLike | None):
        raise BertAttnError(
            f"tokenizer= takes transformers' tokenizer, a name or a folder, not {type(given)}"
        )
    if given is not None:
        return load_tokenizer(Repository(str(given)), causal=config.causal)
    if not network.name_or_path:
        raise BertAttnError(f"{name_of(network)} was not loaded from a name or a folder. {_ADVICE}")
    try:
        commit = getattr(network.config, "_commit_hash", None)
        is_local = Path(network.name_or_path).is_dir() or not commit
        repository = Repository(network.name_or_path + ("" if is_local else f"@{commit}"))
        tokenizer = load_tokenizer(repository, causal=config.causal)
    except BertAttnError as error:
        raise BertAttnError(f"{error}.\n{_ADVICE}") from None
    if repository.read_json("config.json").get("vocab_size") not in (None, config.vocabulary_size):
        raise BertAttnError(f"the embeddings of {name_of(network)} have been resized. {_ADVICE}")
    return tokenizer
