"""A model's files → its tokenizer.

Its tokenizer.json decides the pieces, whatever class other files name. Importing transformers takes
seconds, so what is built is cached, under a hash of the files that it was built from.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tokenizers

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, user_cache
from bert_attn_jax.model.families import FAMILIES
from bert_attn_jax.model.families.bert import BERT
from bert_attn_jax.model.repository import Repository, first_line
from bert_attn_jax.model.tokenization.decoders import for_decoder
from bert_attn_jax.model.tokenization.tokenizer import TRIAL_TEXTS, UNFRAMED, USUAL_NAMES, Tokenizer
from bert_attn_jax.model.tokenization.vocabulary import (
    MERGES,
    ROLES,
    SENTENCEPIECE,
    WORDPIECE,
    Special,
    from_vocabulary,
    has_capitals,
    listed_tokens,
    with_transformers,
)

logger = logging.getLogger(__name__)

_SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_WHOLE = ("tokenizer.json",)
# Changes whenever the same files come to give another entry.
_CACHE_VERSION = 3
_PIECES_TRIED = 2000
_USUAL = {name for names in USUAL_NAMES.values() for name in names}


def load_tokenizer(repository: Repository, *, causal: bool = False) -> Tokenizer:
    vocabulary = _vocabulary(repository)
    digest = hashlib.sha256(
        f"{_CACHE_VERSION} {importlib.metadata.version('transformers')}"
        f" {tokenizers.__version__}".encode()
    )
    for name in ("config.json", *tokenizer_files(repository)):
        digest.update(name.encode() + (repository.folder / name).read_bytes())

    cache, entry = user_cache("tokenizers"), f"{digest.hexdigest()}.json"
    built = None
    if cache is not None:
        with contextlib.suppress(OSError, BertAttnError):
            built = Folder(cache).read_json(entry)
    if built is None:
        built = _build(repository, vocabulary)
        if cache is not None:
            with contextlib.suppress(OSError):
                Folder(cache).write_json(entry, built)
    for caution in built["cautions"]:
        logger.warning("%s: %s", repository.name, caution)
    if repository.unasked and vocabulary != _WHOLE:
        logger.warning(
            "%s: HF_HUB_OFFLINE is set and the cache has no %s. If the hub has, the pieces may be"
            " wrong: load the model once online",
            repository.name,
            " or ".join(sorted(repository.unasked)),
        )
    definition, special = built["definition"], built["special"]
    if causal:
        framed, special = for_decoder(repository, definition, special)
        # Not the file's own hash, which changes when transformers saves it with a tuned model.
        hashed = f"{built['digest'] or definition} {special['cls']}".encode()
        return Tokenizer(framed, special, repository.name, hashlib.sha256(hashed).hexdigest())
    tokenizer = Tokenizer(definition, special, repository.name, built["digest"])
    # Every encoder here was trained with both, and would give misleading maps without them.
    if (len(tokenizer.special_tokens.opening), len(tokenizer.special_tokens.closing)) != (1, 1):
        raise BertAttnError(UNFRAMED.format(repository.name))
    return tokenizer


def tokenizer_files(repository: Repository) -> list[str]:
    """Those that it has, of the files that decide its pieces."""
    return [*filter(repository.find, _SETTINGS_FILES), *_vocabulary(repository)]


def load_adapted_tokenizer(adapter: Repository, base: Repository, *, causal: bool) -> Tokenizer:
    """The adapter's vocabulary and settings, or the base model's where it has none."""
    vocabulary = _find_vocabulary(adapter, base.read_json("config.json")["model_type"])
    settings = list(filter(adapter.find, _SETTINGS_FILES))
    if adapter.unasked and not vocabulary:
        logger.warning(
            "%s: HF_HUB_OFFLINE is set and the cache has no tokenizer for it. If the hub has, the"
            " pieces may be wrong: load the model once online",
            adapter.name,
        )
    if not (vocabulary or settings):
        return load_tokenizer(base, causal=causal)
    files = [
        *map(adapter.find, [*vocabulary, *settings]),
        *map(base.find, ["config.json", *(() if vocabulary else _vocabulary(base))]),
        *map(base.find, () if settings else _SETTINGS_FILES),
    ]
    # transformers reads them all from one folder.
    with tempfile.TemporaryDirectory() as folder:
        for path in filter(None, files):
            shutil.copyfile(path, Path(folder, path.name))
        joined = Repository(folder)
        joined.name = adapter.name
        return load_tokenizer(joined, causal=causal)


def _find_vocabulary(repository: Repository, model_type: str) -> tuple[str, ...]:
    usual = FAMILIES.get(model_type, BERT).vocabulary
    kinds = (_WHOLE, usual, WORDPIECE, MERGES, SENTENCEPIECE, ("spiece.model",))
    return next((names for names in kinds if all(map(repository.find, names))), ())


def _vocabulary(repository: Repository) -> tuple[str, ...]:
    model_type = repository.read_json("config.json")["model_type"]
    if names := _find_vocabulary(repository, model_type):
        return names
    if repository.unasked:
        raise BertAttnError(
            f"the tokenizer of {repository.name} is not in the Hugging Face cache, and"
            " HF_HUB_OFFLINE is set. Load the model once without that"
        )
    usual = " and ".join(FAMILIES.get(model_type, BERT).vocabulary)
    raise BertAttnError(
        f"{repository.name} has no tokenizer: expected tokenizer.json or {usual}."
        " Copy them from the model that it was trained from"
    )


def _build(repository: Repository, vocabulary: tuple[str, ...]) -> dict[str, Any]:
    if vocabulary == _WHOLE:
        definition, special, digest = from_tokenizer_json(repository)
    else:
        (definition, special), digest = from_vocabulary(repository, vocabulary), ""
    cautions = _cautions(json.loads(definition), repository.read_json("tokenizer_config.json"))
    return {"definition": definition, "special": special, "digest": digest, "cautions": cautions}


def _cautions(definition: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """Where the files disagree, so that the model may have been trained on other pieces."""
    normalizer = definition.get("normalizer") or {}
    cautions = [
        f"tokenizer_config.json has {setting}={settings[setting]}, but tokenizer.json has"
        f" {name}={normalizer[name]}, which is followed"
        for setting, name in (
            ("do_lower_case", "lowercase"),
            ("strip_accents", "strip_accents"),
            ("tokenize_chinese_chars", "handle_chinese_chars"),
        )
        if {settings.get(setting), normalizer.get(name)} == {True, False}
    ]
    pieces = definition["model"]["vocab"]
    if normalizer.get("lowercase") and isinstance(pieces, dict) and has_capitals(pieces):
        cautions.append(
            "its tokenizer lower-cases, though its vocabulary has capitals. If the model is cased,"
            " set lowercase in tokenizer.json, and do_lower_case in tokenizer_config.json, to false"
        )
    cutter = settings.get("word_tokenizer_type", "basic")
    if cutter != "basic" and settings.get("do_word_tokenize", True):
        cautions.append(
            f"it was trained on words cut by {cutter}, which is not run here. Give it such words"
        )
    return cautions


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
        _add_later_tokens(own, rebuilt, listed_tokens(repository, settings))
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
