"""A decoder's tokenizer, framed as the analyses need it: one opening token, and no closing one."""

import json
from typing import Any

import tokenizers

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.repository import Repository
from bert_attn_jax.model.tokenization.tokenizer import special_tokens_of
from bert_attn_jax.model.tokenization.vocabulary import Special

# Older conversions of Llama's SentencePiece model put a space before any text, even before a space.
_ALWAYS_A_SPACE = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
_ONE_SPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


def for_decoder(repository: Repository, serialized: str, special: Special) -> tuple[str, Special]:
    """Its definition and its special tokens by role, where "cls" is the opening token."""
    own, definition = tokenizers.Tokenizer.from_str(serialized), json.loads(serialized)
    frame, config = special_tokens_of(own), repository.read_json("config.json")
    stated = [own.token_to_id(special[role] or "") for role in ("bos", "eos")]
    stated += [config.get("bos_token_id"), config.get("eos_token_id")]
    ids = (one for one in (*frame.opening[:1], *stated) if isinstance(one, int) and one >= 0)
    opener = next(filter(None, map(own.id_to_token, ids)), None)
    if opener is None:
        raise BertAttnError(
            f"{repository.name} names no token to open an input with. Add its bos_token or"
            " eos_token to tokenizer_config.json"
        )
    between = [own.id_to_token(one) for one in frame.separating]
    definition["post_processor"] = _template(own, opener, between)
    if (definition.get("normalizer") or {}).get("normalizers") == _ALWAYS_A_SPACE:
        definition |= {"normalizer": None, "pre_tokenizer": _ONE_SPACE}

    # GPT-2 gives one token every role, though it never stands for unknown text or for padding.
    model = definition["model"]
    has_unknown = model.get("unk_token") or model.get("unk_id") is not None
    roles = special | {"cls": opener, "sep": None}
    for role in ("unk", "pad"):
        if roles[role] in (opener, special["eos"]) or (role == "unk" and not has_unknown):
            roles[role] = None
    return json.dumps(definition, separators=(",", ":"), ensure_ascii=False), roles


def _template(own: tokenizers.Tokenizer, opener: str, between: list[Any]) -> dict[str, Any]:
    template = tokenizers.processors.TemplateProcessing(
        single=[opener, "$A"],
        pair=[opener, "$A", *between, "$B"],
        special_tokens=[(name, own.token_to_id(name)) for name in sorted({opener, *between})],
    )
    return json.loads(template.__getstate__())
