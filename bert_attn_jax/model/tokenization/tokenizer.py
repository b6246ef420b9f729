"""A model's tokenizer, set up to split one word at a time."""

import functools
import hashlib
import json
import re
from typing import Any, NamedTuple

import tokenizers

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.tokenization.encoded import SpecialTokens

# What BERT and RoBERTa call their special tokens.
USUAL_NAMES = {
    "unk": ("[UNK]", "<unk>"),
    "mask": ("[MASK]", "<mask>"),
    "pad": ("[PAD]", "<pad>"),
    "cls": ("[CLS]", "<s>"),
    "sep": ("[SEP]", "</s>"),
}
# Tokenizers that differ are likely to differ on these.
TRIAL_TEXTS = (
    "It is one of the 2 U.S. cities, isn't it?",
    "Rose saw a rose . The well-known (COVID-19) cost $1,000.50 in 2020 ...",
    "Zoë's cafe\u0301 «ÉTÉ» \ufb01ne ½ 東京 へ ようこそ 한국어 Привет العربية",
)
UNFRAMED = (
    "{} is not supported: its tokenizer must put one special token before a sentence and one after"
)


class Spacing(NamedTuple):
    """Where a piece has white space."""

    before: bool
    only: bool
    after: bool


class Tokenizer:
    """Splits words into pieces.

    Text that spells one of the model's own special tokens, which `special` names by role, stays
    ordinary text. Any other added token, such as the marker [e1], stays whole.
    """

    def __init__(
        self, definition: str, special: dict[str, str | None], model: str, digest: str = ""
    ) -> None:
        self._definition, self._special = definition, special
        self._digest = digest or hashlib.sha256(definition.encode()).hexdigest()
        self.reserved = frozenset(filter(None, special.values()))
        added, _ = _added_tokens(definition)
        self.special_ids = frozenset(one["id"] for one in added if one["special"])
        others = [one for one in added if one["content"] not in self.reserved]
        self.markers = frozenset(
            one["content"]
            for one in others
            # CamemBERT fills gaps in its vocabulary with names such as <s>NOTUSED.
            if one["special"] and not one["content"].endswith("NOTUSED")
        )
        # Never cut at their punctuation.
        self.whole_words = self.reserved.union(self.markers, *USUAL_NAMES.values())
        self.added_words = self.markers | {one["content"] for one in others if not one["special"]}
        self.backend = self._new_backend(self.markers)
        self.fingerprint = self.fingerprint_without_markers = self._digest
        if self.markers:
            # Release 0.1.0 cut markers up, so its files must not pass for this tokenizer's.
            salted = f"{self._digest} markers stay whole"
            self.fingerprint = hashlib.sha256(salted.encode()).hexdigest()
        self.mask_token = special["mask"]
        unknown_id, self.mask_id, self.pad_id = (
            self.backend.token_to_id(special[name] or "") for name in ("unk", "mask", "pad")
        )
        # A vocabulary of bytes spells any text, so it may have no unknown token.
        self.unknown_id: int = -1 if unknown_id is None else unknown_id
        blank = self.backend.token_to_id(self.space_mark) if unknown_id is None else unknown_id
        if blank is None:
            raise BertAttnError(f"{model} is not supported: its tokenizer has no unknown token")
        # What stands for a word that gives no piece: the unknown token, or else a bare space.
        self.blank_id: int = blank
        self.special_tokens = special_tokens_of(self.backend)
        self.marks_second_segment = any(self.backend.encode("a", "a").type_ids[-1:])
        self._require_word_boundaries(model)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # A pickled backend would forget that special tokens are ordinary text.
        return Tokenizer, (self._definition, self._special, "the model", self._digest)

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        """Pieces by id."""
        pieces = self.backend.get_vocab(with_added_tokens=True)
        table = [""] * (max(pieces.values()) + 1)
        for piece, piece_id in pieces.items():
            table[piece_id] = piece
        return table

    @property
    def highest_id(self) -> int:
        # A unigram vocabulary is a list, so it has no gaps, and may take long to copy.
        if isinstance(self.backend.model, tokenizers.models.Unigram):
            return self.backend.get_vocab_size(with_added_tokens=True) - 1
        return max(self.backend.get_vocab(with_added_tokens=True).values())

    @functools.cached_property
    def space_mark(self) -> str:
        """What a piece that follows a space starts with; nothing for WordPiece."""
        pieces = self.backend.encode("a a", add_special_tokens=False).tokens
        return next((mark for mark in "Ġ▁" if any(p.startswith(mark) for p in pieces)), "")

    @functools.cached_property
    def backend_with_mask(self) -> tokenizers.Tokenizer:
        """Like `backend`, but it reads the mask token as itself."""
        return self._new_backend(self.markers | {self.mask_token or ""})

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

    def spacing(self, piece_id: int) -> Spacing:
        piece = self.backend.id_to_token(piece_id) or ""
        if not self.space_mark:
            return Spacing(not piece.startswith("##"), False, False)
        # A line break, or an added token for a run of spaces, has no mark.
        text = self.backend.decode([piece_id], skip_special_tokens=False)
        before = piece.startswith(self.space_mark) or text[:1].isspace()
        return Spacing(before, not text.strip(), text[-1:].isspace())

    def _new_backend(self, whole: frozenset[str]) -> tokenizers.Tokenizer:
        """One that reads special tokens as ordinary text, except those in `whole`."""
        definition = self._definition
        if whole:
            added, place = _added_tokens(definition)
            for token in added:
                token["special"] &= token["content"] not in whole
                # The space before the mask belongs to it, as to any other word.
                token["lstrip"] |= token["content"] == self._special["mask"]
            definition = definition[: place.start] + json.dumps(added) + definition[place.stop :]
        backend = tokenizers.Tokenizer.from_str(definition)
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        names = [name for name in self.reserved if len(name) > 1]
        if names and isinstance(backend.model, tokenizers.models.Unigram):
            # These vocabularies hold "<s>" as a piece too, so it has to be cut in two.
            starts = "|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in names)
            cut = tokenizers.pre_tokenizers.Split(tokenizers.Regex(starts), "merged_with_previous")
            steps = [backend.pre_tokenizer, cut] if backend.pre_tokenizer else [cut]
            backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(steps)
        return backend

    def _require_word_boundaries(self, model: str) -> None:
        """Words are tokenized one at a time, which is exact unless a piece can span a space."""
        spanning = [f"a {word} a" for word in sorted(self.added_words) if " " in word.strip()]
        for text in (*TRIAL_TEXTS, *spanning):
            if not is_same_by_word(self.backend, re.findall(r" *[^ ]+", text)):
                raise BertAttnError(
                    f"{model} is not supported: its tokenizer joins words across spaces, as in"
                    f" {text!r}, so pieces can't be aligned with words"
                )


def _added_tokens(definition: str) -> tuple[list[dict[str, Any]], slice]:
    """With their place in the text. Parsing a large vocabulary too would take a second."""
    start = definition.index("[", definition.index('"added_tokens":'))
    added, end = json.JSONDecoder().raw_decode(definition, start)
    return added, slice(start, end)


def special_tokens_of(backend: tokenizers.Tokenizer) -> SpecialTokens:
    """As it frames one word, and a pair of them."""
    single, pair = backend.encode("a"), tuple(backend.encode("a", "a").ids)
    ids, is_added = tuple(single.ids), single.special_tokens_mask
    word = is_added.count(0)
    # A vocabulary for proteins, say, may have no piece for it.
    start = is_added.index(0) if word else len(ids) // 2
    separating = pair[start + word : len(pair) - len(ids) + start]
    return SpecialTokens(ids[:start], separating, ids[start + word :])


def own_space(backend: tokenizers.Tokenizer) -> str:
    """The space that it puts before any text, even before a space, as Llama 2's file does; or none.

    It stands for the one before a word, which has to be left off.
    """
    return " " if backend.normalizer and backend.normalizer.normalize_str(" a") == "▁▁a" else ""


def is_same_by_word(backend: tokenizers.Tokenizer, words: list[str]) -> bool:
    """Whether these words, each with its spaces, get the same ids alone as in one text."""
    texts = (text.removeprefix(own_space(backend)) for text in ("".join(words), *words))
    whole, *alone = (backend.encode(text, add_special_tokens=False).ids for text in texts)
    return whole == [piece for ids in alone for piece in ids]
