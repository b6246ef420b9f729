"""A tokenizer from its tokenizer.json, which decides the pieces whatever class other files name."""

import contextlib
import hashlib
import json
from typing import Any

import tokenizers

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.repository import Repository, first_line
from bert_attn_jax.model.tokenization.tokenizer import TRIAL_TEXTS, USUAL_NAMES
from bert_attn_jax.model.tokenization.tokenizer_vocabulary import ROLES, Special, with_transformers

_PIECES_TRIED = 2000
_USUAL = {name for names in USUAL_NAMES.values() for name in names}


def from_tokenizer_json(repository: Repository) -> tuple[str, Special, str]:
    """Its definition, its special tokens by role, and a hash that stands for its pieces."""
    definition = repository.read_json("tokenizer.json")
    try:
        # The file may ask for training's randomness.
        if definition["model"].get("dropout"):
            definition["model"]["dropout"] = None
        definition |= {"truncation": None, "padding": None}
        own = tokenizers.Tokenizer.from_str(json.dumps(definition))
        own.encode("a")
    except Exception as error:
        raise BertAttnError(
            f"can't read the tokenizer.json of {repository.name}: {first_line(error)}"
        ) from None
    settings = repository.read_json("special_tokens_map.json")
    settings |= repository.read_json("tokenizer_config.json")
    rebuilt = _rebuilt(repository, definition, settings)

    if not _frames_pairs(own) and rebuilt and _has_its_frame(own, rebuilt):
        own.post_processor = rebuilt.post_processor
    special = _special(own, definition["model"], settings)
    if rebuilt:
        _add_later_tokens(own, rebuilt, _listed_tokens(repository, settings))
    already = {one.content for one in own.get_added_tokens_decoder().values() if one.special}
    own.add_special_tokens(sorted(set(filter(None, special.values())) - already))

    serialized = own.to_str()
    # Scores don't survive the library's reading and writing to the last bit.
    exact = json.loads(serialized) | {"model": definition["model"]}
    # Users' files hold the hash of the rebuilt tokenizer, so it stands wherever its pieces do.
    if rebuilt:
        earlier = rebuilt.to_str()
        if earlier == serialized or _same_pieces(own, rebuilt):
            serialized = earlier
    digest = hashlib.sha256(serialized.encode()).hexdigest()
    return json.dumps(exact, separators=(",", ":"), ensure_ascii=False), special, digest


def _rebuilt(
    repository: Repository, definition: dict[str, Any], settings: dict[str, Any]
) -> tokenizers.Tokenizer | None:
    """What transformers makes of the files: the class that they name, with this vocabulary."""
    normalizer, options = definition.get("normalizer") or {}, {}
    if "do_lower_case" not in settings and "lowercase" in normalizer:
        options["do_lower_case"] = normalizer["lowercase"]
    with contextlib.suppress(Exception):
        return with_transformers(repository, "AutoTokenizer", options).backend_tokenizer
    return None


def _frames_pairs(backend: tokenizers.Tokenizer) -> bool:
    return backend.num_special_tokens_to_add(is_pair=True) >= 3


def _has_its_frame(own: tokenizers.Tokenizer, rebuilt: tokenizers.Tokenizer) -> bool:
    frame = rebuilt.encode("")
    return list(map(own.token_to_id, frame.tokens)) == frame.ids


def _special(own: tokenizers.Tokenizer, model: dict[str, Any], settings: dict[str, Any]) -> Special:
    """For each role, the token that it uses, else the one in the settings, else the usual one."""
    frame = [own.id_to_token(piece_id) for piece_id in own.encode("").ids] or [None]
    unknown = model.get("unk_token")
    if model.get("unk_id") is not None:
        unknown = own.id_to_token(model["unk_id"])
    used = {"cls": frame[0], "sep": frame[-1], "unk": unknown}
    special = {}
    for role in ROLES:
        named = settings.get(f"{role}_token")
        usual = USUAL_NAMES.get(role, ())
        names = (
            used.get(role),
            named.get("content") if isinstance(named, dict) else named,
            *(reversed(usual) if frame[0] == "<s>" else usual),
        )
        known = (n for n in names if isinstance(n, str) and own.token_to_id(n) is not None)
        special[role] = next(known, None)
    return special


def _listed_tokens(repository: Repository, settings: dict[str, Any]) -> set[str]:
    """The added tokens that the other files name. A class's own defaults are not among them."""
    listed = set(repository.read_json("added_tokens.json"))
    for key in ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"):
        tokens = settings.get(key) or ()
        for token in tokens.values() if isinstance(tokens, dict) else tokens:
            listed.add(token["content"] if isinstance(token, dict) else token)
    return listed


def _add_later_tokens(
    own: tokenizers.Tokenizer, rebuilt: tokenizers.Tokenizer, listed: set[str]
) -> None:
    """Those that tokenizer.json lacks, where they get the ids that transformers gives them."""
    listed = listed - {one.content for one in own.get_added_tokens_decoder().values()}
    for piece_id, token in sorted(rebuilt.get_added_tokens_decoder().items()):
        found = own.token_to_id(token.content) if token.content in listed else -1
        if piece_id == (own.get_vocab_size() if found is None else found):
            own.add_tokens([token])


def _same_pieces(own: tokenizers.Tokenizer, rebuilt: tokenizers.Tokenizer) -> bool:
    """On trial texts, on its pieces, and on each character that a normalizer may treat apart."""
    size = own.get_vocab_size()
    added = own.get_added_tokens_decoder()
    pieces = [own.id_to_token(i) or "" for i in range(0, size, 1 + size // _PIECES_TRIED)]
    characters = map(chr, [*range(0x3500), 0x4E00, 0xAC00, *range(0xFB00, 0x10000), 0x1F600])
    texts = [
        *TRIAL_TEXTS,
        " a  a\ta\n a ",
        " ".join(piece.lstrip("#Ġ▁") for piece in pieces),
        " ".join(f"a{character}a {character}" for character in characters),
        " ".join(f"a {one.content} a" for one in added.values() if one.content not in _USUAL),
    ]
    rebuilt.no_truncation()
    rebuilt.no_padding()
    inputs = [*texts, ("a", "a")]
    return all(
        (ours.ids, ours.type_ids) == (theirs.ids, theirs.type_ids)
        for ours, theirs in zip(*(one.encode_batch(inputs) for one in (own, rebuilt)), strict=True)
    )
