"""The model's own tokenizer, as transformers builds it.

Importing transformers takes seconds, so what it builds is cached, under a hash of the files that
it was built from.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import re
from typing import Any

import tokenizers

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, user_cache
from bert_attn_jax.model.repository import Repository, first_line

_SETTINGS_FILES = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
_VOCABULARY_FILES = (
    ("tokenizer.json",),
    ("vocab.txt",),
    ("vocab.json", "merges.txt"),
    ("sentencepiece.bpe.model",),
)
_CACHE_VERSION = 1


class Tokenizer:
    """Splits words into pieces. Text that spells a special token stays ordinary text."""

    def __init__(self, definition: str, special: dict[str, str | None], model: str) -> None:
        self._definition = definition
        self.fingerprint = hashlib.sha256(definition.encode()).hexdigest()
        self.backend = self._new_backend(definition, special)
        self._special = special
        self.mask_token = special["mask"]
        unknown_id, self.mask_id, self.pad_id = (
            self.backend.token_to_id(special[name] or "") for name in ("unk", "mask", "pad")
        )

        word = self.backend.encode("a", add_special_tokens=False).ids
        single, pair = self.backend.encode("a"), self.backend.encode("a", "a")
        if unknown_id is None or single.ids[1:-1] != word:
            raise BertAttnError(
                f"{model} is not supported: its tokenizer must have an unknown token, and put one"
                " special token before a sentence and one after"
            )
        self.unknown_id: int = unknown_id
        self.cls_id: int = single.ids[0]
        self.sep_id: int = single.ids[-1]
        self.separator_ids: tuple[int, ...] = tuple(pair.ids[1 + len(word) : -1 - len(word)])
        self.marks_second_segment = bool(pair.type_ids[-1])
        self._require_word_boundaries(model)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # A pickled backend would forget that special tokens are ordinary text.
        return Tokenizer, (self._definition, self._special, "the model")

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        """Pieces by id."""
        pieces = self.backend.get_vocab(with_added_tokens=True)
        table = [""] * (max(pieces.values()) + 1)
        for piece, piece_id in pieces.items():
            table[piece_id] = piece
        return table

    @functools.cached_property
    def special_ids(self) -> frozenset[int]:
        added = self.backend.get_added_tokens_decoder()
        return frozenset(piece_id for piece_id, token in added.items() if token.special)

    @functools.cached_property
    def space_mark(self) -> str:
        """What a piece that follows a space starts with; nothing for WordPiece."""
        pieces = self.backend.encode("a a", add_special_tokens=False).tokens
        return next((mark for mark in "Ġ▁" if any(p.startswith(mark) for p in pieces)), "")

    @functools.cached_property
    def backend_with_mask(self) -> tokenizers.Tokenizer:
        """Like `backend`, but it reads the mask token as itself."""
        definition = json.loads(self._definition)
        for token in definition["added_tokens"]:
            if token["content"] == self.mask_token:
                # The space before it belongs to it, as to any other word.
                token.update(special=False, lstrip=True)
        return self._new_backend(json.dumps(definition), self._special)

    def with_lower_casing(self, lower: bool) -> "Tokenizer":
        """Itself if it already does so, or if it has no such switch, as only BERT's has."""
        definition = json.loads(self._definition)
        normalizer = definition.get("normalizer") or {}
        if normalizer.get("lowercase", lower) == lower:
            return self
        # Accents are then stripped just when the text is lower-cased.
        normalizer.update(lowercase=lower, strip_accents=None)
        return Tokenizer(json.dumps(definition), self._special, "the model")

    def pieces(self, ids: list[int]) -> list[str]:
        return [self.backend.id_to_token(piece_id) or "" for piece_id in ids]

    def starts_word(self, piece: str) -> bool:
        return piece.startswith(self.space_mark) if self.space_mark else not piece.startswith("##")

    @staticmethod
    def _new_backend(definition: str, special: dict[str, str | None]) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_str(definition)
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        if isinstance(backend.model, tokenizers.models.Unigram):
            # These vocabularies hold "<s>" as a piece too, so it has to be cut in two.
            names = {name for name in special.values() if name and len(name) > 1}
            starts = "|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in names)
            cut = tokenizers.pre_tokenizers.Split(tokenizers.Regex(starts), "merged_with_previous")
            steps = [backend.pre_tokenizer, cut] if backend.pre_tokenizer else [cut]
            backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(steps)
        return backend

    def _require_word_boundaries(self, model: str) -> None:
        """Words are tokenized one at a time, which is exact unless a piece can span a space."""
        added = self.backend.get_added_tokens_decoder().values()
        for text in ["It is one of the 2 U.S. cities, isn't it?"] + [
            f"a {token.content} a" for token in added if not token.special and " " in token.content
        ]:
            by_word = self.backend.encode_batch(
                re.findall(r" *[^ ]+", text), add_special_tokens=False
            )
            whole = self.backend.encode(text, add_special_tokens=False).ids
            if [piece for word in by_word for piece in word.ids] != whole:
                raise BertAttnError(
                    f"{model} is not supported: its tokenizer joins words across spaces, as in"
                    f" {text!r}, so pieces can't be aligned with words"
                )


def load_tokenizer(repository: Repository) -> Tokenizer:
    vocabulary = next((n for n in _VOCABULARY_FILES if all(map(repository.find, n))), None)
    if vocabulary is None:
        raise BertAttnError(
            f"{repository.name} has no tokenizer: expected tokenizer.json or vocab.txt."
            " Copy them from the model that it was trained from"
        )
    digest = hashlib.sha256(
        f"{_CACHE_VERSION} {importlib.metadata.version('transformers')}"
        f" {tokenizers.__version__}".encode()
    )
    for name in _SETTINGS_FILES + vocabulary:
        if path := repository.find(name):
            digest.update(name.encode() + path.read_bytes())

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
    return Tokenizer(built["definition"], built["special"], repository.name)


def _build(repository: Repository, vocabulary: tuple[str, ...]) -> dict[str, Any]:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    from transformers import AutoTokenizer

    options = {}
    if "do_lower_case" not in repository.read_json("tokenizer_config.json"):
        # Left to itself, transformers would lower-case the input of a cased BERT.
        if vocabulary == ("vocab.txt",):
            options["do_lower_case"] = not _has_capitals(repository)
        elif vocabulary == ("tokenizer.json",):
            normalizer = repository.read_json("tokenizer.json").get("normalizer") or {}
            if "lowercase" in normalizer:
                options["do_lower_case"] = normalizer["lowercase"]
    try:
        built = AutoTokenizer.from_pretrained(
            repository.folder, local_files_only=True, trust_remote_code=False, **options
        )
        definition = built.backend_tokenizer.to_str()
    except Exception as error:
        raise BertAttnError(
            f"can't build a fast tokenizer for {repository.name}: {first_line(error)}"
        ) from error
    names = ("unk", "mask", "pad", "cls", "sep", "bos", "eos")
    return {
        "definition": definition,
        "special": {name: getattr(built, f"{name}_token") for name in names},
    }


def _has_capitals(repository: Repository) -> bool:
    text = (repository.folder / "vocab.txt").read_text("utf-8", "replace")
    plain = [piece for piece in text.split() if not piece.startswith(("[", "<"))]
    return sum(piece != piece.lower() for piece in plain) > 0.001 * len(plain)
