"""A model's files → its tokenizer.

Importing transformers takes seconds, so what is built is cached, under a hash of the files that it
was built from.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import tokenizers

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, user_cache
from bert_attn_jax.model.repository import Repository
from bert_attn_jax.model.tokenization.tokenizer import UNFRAMED, Tokenizer
from bert_attn_jax.model.tokenization.tokenizer_json import from_tokenizer_json
from bert_attn_jax.model.tokenization.tokenizer_vocabulary import (
    MERGES,
    SENTENCEPIECE,
    WORDPIECE,
    from_vocabulary,
    has_capitals,
)

logger = logging.getLogger(__name__)

_SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_WHOLE = ("tokenizer.json",)
_USUAL_VOCABULARY = {"roberta": MERGES, "xlm-roberta": SENTENCEPIECE, "camembert": SENTENCEPIECE}
# Changes whenever the same files come to give another entry.
_CACHE_VERSION = 2


def load_tokenizer(repository: Repository) -> Tokenizer:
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
    tokenizer = Tokenizer(built["definition"], built["special"], repository.name, built["digest"])
    # Every family here was trained with both, and would give misleading maps without them.
    if (len(tokenizer.special_tokens.opening), len(tokenizer.special_tokens.closing)) != (1, 1):
        raise BertAttnError(UNFRAMED.format(repository.name))
    return tokenizer


def tokenizer_files(repository: Repository) -> list[str]:
    """Those that it has, of the files that decide its pieces."""
    return [*filter(repository.find, _SETTINGS_FILES), *_vocabulary(repository)]


def copy_tokenizer(model: str, folder: str) -> None:
    """For the command that merges an adapter."""
    repository = Repository(model)
    for name in tokenizer_files(repository):
        shutil.copyfile(repository.folder / name, Path(folder, name))


def _vocabulary(repository: Repository) -> tuple[str, ...]:
    usual = _USUAL_VOCABULARY.get(repository.read_json("config.json")["model_type"], WORDPIECE)
    for names in (_WHOLE, usual, WORDPIECE, MERGES, SENTENCEPIECE, ("spiece.model",)):
        if all(map(repository.find, names)):
            return names
    if repository.unasked:
        raise BertAttnError(
            f"the tokenizer of {repository.name} is not in the Hugging Face cache, and"
            " HF_HUB_OFFLINE is set. Load the model once without that"
        )
    raise BertAttnError(
        f"{repository.name} has no tokenizer: expected tokenizer.json or vocab.txt."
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
