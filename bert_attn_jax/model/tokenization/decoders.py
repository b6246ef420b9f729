"""A decoder's tokenizer, framed as the analyses need it: one opening token, and no closing one."""

import json
from typing import Any

import tokenizers

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.repository import Repository
from bert_attn_jax.model.tokenization.tokenizer import special_tokens_of
from bert_attn_jax.model.tokenization.vocabulary import Special


def for_decoder(repository: Repository, serialized: str, special: Special) -> tuple[str, Special]:
    """Its definition and its special tokens by role, where "cls" is the opening token."""
    definition = json.loads(serialized)
    # In the first conversions of Llama, <s> would be normalized to ▁<s>, which is no piece.
    for token in definition["added_tokens"]:
        token["normalized"] &= token["content"] not in special.values()
    own = tokenizers.Tokenizer.from_str(json.dumps(definition))
    frame, config = special_tokens_of(own), repository.read_json("config.json")
    candidates: list[int | None] = [*frame.opening[:1]]
    for role in ("bos", "eos"):
        candidates.append(own.token_to_id(special[role] or ""))
        # config.json may have kept a class's default, which here is an ordinary piece.
        stated = config.get(f"{role}_token_id")
        candidates += [one for one in own.get_added_tokens_decoder() if one == stated]
    opener = next((own.id_to_token(one) for one in candidates if one is not None), None)
    if opener is None:
        raise BertAttnError(
            f"{repository.name} names no token to open an input with. Add its bos_token or"
            " eos_token to tokenizer_config.json"
        )
    between = [own.id_to_token(one) for one in frame.separating]
    definition["post_processor"] = _template(own, opener, between)

    # GPT-2 gives one token every role, though it never stands for unknown text or for padding.
    model = definition["model"]
    has_unknown = model.get("unk_token") or model.get("unk_id") is not None
    roles = special | {"cls": opener, "sep": None}
    for role in ("unk", "pad"):
        if roles[role] in (opener, special["eos"]) or (role == "unk" and not has_unknown):
            # Text that spells it is still ordinary text.
            roles[role], roles[f"named_{role}"] = None, roles[role]
    return json.dumps(definition, separators=(",", ":"), ensure_ascii=False), roles


def _template(own: tokenizers.Tokenizer, opener: str, between: list[Any]) -> dict[str, Any]:
    template = tokenizers.processors.TemplateProcessing(
        single=[opener, "$A"],
        pair=[opener, "$A", *between, "$B"],
        special_tokens=[(name, own.token_to_id(name)) for name in sorted({opener, *between})],
    )
    return json.loads(template.__getstate__())
