"""Finds the input that `view` was asked for, and gets its maps from a model or from a store.

Imports are most of this command's time, so each kind of input imports only what it needs.
"""

import dataclasses
import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.model.repository import with_revision
from bert_attn_jax.model.tokenization.notes import unknown_caution
from bert_attn_jax.numbering import choose_heads
from bert_attn_jax.report.viewer.maps import Axis, Mask, SentenceMaps, Tree
from bert_attn_jax.settings.base import declared
from bert_attn_jax.settings.common import BEFORE_THEY_WERE_SETTINGS, DEFAULT_MODEL, TokenSettings
from bert_attn_jax.settings.flagfile import as_flag
from bert_attn_jax.settings.pages import ViewSettings
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import MANIFEST, SHARDS

if TYPE_CHECKING:
    from bert_attn_jax.store.store import Store

logger = logging.getLogger(__name__)

_FORWARD_PASS = [*(setting.name for setting in declared(TokenSettings)), "precision"]
# A store does not say which is its tokenizer's.
_USUAL_UNKNOWN = ("[UNK]", "<unk>")

Entry = TypeVar("Entry", Item, Sentence | Skipped)


class Viewed(NamedTuple):
    maps: SentenceMaps
    # A function, since hashing the weights is slow and seldom needed.
    identity: Callable[[], Mapping[str, Any]]

    def require_model(self, other: Mapping[str, Any], what: str) -> None:
        """Refuses `what` unless the model that made it computes the same as this one."""
        for part in ("weights", "tokenizer"):
            if other[f"{part}_sha256"] != self.identity()[f"{part}_sha256"]:
                raise BertAttnError(
                    f"{what} is of {other['name']}, which differs in its {part} from"
                    f" {self.maps.model}. Use one model for both"
                )


def viewed_input(settings: ViewSettings) -> Viewed:
    if (settings.text is None) == (settings.input is None):
        raise BertAttnError(
            'give either a sentence, as in bert-attn view "The cat sat.", or --input and --item'
        )
    if settings.input is None:
        if settings.item is not None or settings.sent_id is not None:
            raise BertAttnError("--item and --sent_id choose from --input, which is not given")
        return _from_model(settings, _typed_sentence(settings))
    if settings.pair is not None:
        raise BertAttnError("a second segment goes with a sentence, not with --input")
    if store := _store(settings):
        return _from_store(settings, store)
    from bert_attn_jax.corpora.corpus import open_corpus

    sentence = _chosen(settings, open_corpus(settings.input, settings))
    if isinstance(sentence, Skipped):
        problem = ": ".join(filter(None, (sentence.reason, sentence.detail)))
        raise BertAttnError(f"{sentence.source}:{sentence.line} can't be viewed: {problem}")
    return _from_model(settings, sentence)


def _typed_sentence(settings: ViewSettings) -> Sentence:
    from bert_attn_jax.engine.extraction import as_sentence

    if not isinstance(settings.text, str | tuple):
        raise BertAttnError(
            f"expected text or a list of words, but got {type(settings.text).__name__}."
            " For a store's item, call view(input=store, item=number)"
        )
    if isinstance(settings.text, str) and "." in settings.text and os.path.isfile(settings.text):
        logger.warning("Showing the name %s as a sentence. To read it, use --input", settings.text)
    return as_sentence(settings.text, settings.pair)


def _chosen(settings: ViewSettings, entries: Iterable[Entry]) -> Entry:
    if settings.item is not None and settings.sent_id is not None:
        raise BertAttnError("give --item or --sent_id, not both")
    if settings.sent_id is not None:
        for entry in entries:
            if str(getattr(entry, "fields", {}).get("sent_id")) == str(settings.sent_id):
                return entry
        raise BertAttnError(f"no item of --input has the sent_id {settings.sent_id}")
    wanted, count = settings.item or 1, 0
    if isinstance(entries, Sequence):
        if wanted <= (count := len(entries)):
            return entries[wanted - 1]
    else:
        for count, entry in enumerate(entries, 1):
            if count == wanted:
                return entry
    raise BertAttnError(f"--item is {wanted}, but --input has items 1 to {count}")


def _from_model(settings: ViewSettings, sentence: Sentence) -> Viewed:
    from bert_attn_jax.engine.extraction import maps_and_norms
    from bert_attn_jax.model.loading import load_model

    model = load_model(settings.model)
    layers, heads = _chosen_heads(settings, model.config.layers, model.config.heads)
    item, norms = maps_and_norms(model, settings, sentence, layers, heads)
    unknown = model.tokenizer.unknown_id
    notes = _notes(item, model.tokenizer.pieces([unknown] if unknown >= 0 else []))
    mask = Mask(model.config.causal, tuple(model.config.windows))
    maps = _maps(item, "token", model.name, layers, heads, settings.pooling, mask)
    made_with = _made_with(model.name, model.revision, settings.as_json())
    maps = dataclasses.replace(maps, value_norms=norms, notes=_for_page(notes), made_with=made_with)
    return Viewed(maps, model.identity)


def _store(settings: ViewSettings) -> "Store | None":
    from bert_attn_jax.store.store import Store

    first, *others = settings.input or [""]  # type: ignore[misc]
    if isinstance(first, Store):
        return first
    if not isinstance(first, str):
        return None
    folder = Folder(first)
    is_store = not others and (folder.exists(SHARDS) or folder.exists(MANIFEST))
    return Store(folder) if is_store else None


def _from_store(settings: ViewSettings, store: "Store") -> Viewed:
    model, stored = store.manifest["model"], BEFORE_THEY_WERE_SETTINGS | store.manifest["settings"]
    for name in _FORWARD_PASS + ["pooling"] * (store.level == "word"):
        if (value := getattr(settings, name)) not in (getattr(ViewSettings, name), stored[name]):
            raise BertAttnError(
                f"{store.path} was made with {as_flag(name, stored[name])}. Leave out"
                f" {as_flag(name, value)}, or give the corpus itself as --input"
            )
    if not store.layers:
        raise BertAttnError(f"{store.path} holds no attention. Extract it again with --layers=all")
    wanted_layers, wanted_heads = _chosen_heads(settings, model["layers"], model["heads"])
    layers = _among(store.layers, wanted_layers, settings.layers, "layers")
    heads = _among(store.heads, wanted_heads, settings.heads, "heads")

    item = _chosen(settings, store)
    pooling = stored["pooling"] if store.level == "word" else settings.pooling
    mask = Mask(model.get("causal", False), tuple(store.manifest.get("windows", ())))
    maps = _maps(item, store.level, model["name"], layers, heads, pooling, mask)
    places = np.ix_(np.searchsorted(store.layers, layers), np.searchsorted(store.heads, heads))
    notes = _notes(item, _USUAL_UNKNOWN)
    for one in notes:
        logger.warning("%s: %s", item.sentence.where, one)
    note = "A store has no value norms, so there is no norm weighting here."
    if item.attention.dtype == np.float16:
        note += " It holds float16, so a weight's last digit may be one off the model's."
    maps = dataclasses.replace(
        maps,
        attention=item.attention[places],
        notes=(*_for_page(notes), note),
        made_with=_made_with(model["name"], model["revision"], stored),
    )
    viewed = Viewed(maps, lambda: model)
    if settings.model not in (DEFAULT_MODEL, model["name"]):
        from bert_attn_jax.model.loading import load_model

        viewed.require_model(load_model(settings.model).provenance(), "--model")
    return viewed


def _notes(item: Item, unknown: Collection[str]) -> list[str]:
    pairs = zip(item.tokens, item.word_of_token, strict=True)
    are_unknown = [piece in unknown for piece, word in pairs if word >= 0]
    caution = unknown_caution(sum(are_unknown), len(are_unknown))
    return [*dict.fromkeys(item.sentence.notes), *filter(None, [caution])]


def _for_page(notes: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"Note: {note}." for note in notes)


def _made_with(model: str, revision: str | None, settings: Mapping[str, Any]) -> str:
    flags = [f"--model={with_revision(model, revision)}"]
    for name in _FORWARD_PASS:
        is_usual = settings[name] if name == "opening_token" else not settings[name]
        flags += [] if is_usual else [as_flag(name, settings[name])]
    return f"Made by bert-attn-jax {metadata.version('bert-attn-jax')} with {' '.join(flags)}"


def _chosen_heads(
    settings: ViewSettings, layers: int, heads: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    chosen = choose_heads(settings.layers, settings.heads, layers, heads)
    if not all(chosen):
        raise BertAttnError("there is no head to show: give some --layers and --heads")
    return chosen


def _among(
    stored: tuple[int, ...], wanted: tuple[int, ...], choice: Any, flag: str
) -> tuple[int, ...]:
    kept = tuple(number for number in wanted if number in stored)
    if not kept or (choice != "all" and kept != wanted):
        raise BertAttnError(f"--{flag} asks for {list(wanted)}, but the store has {list(stored)}")
    return kept


def _maps(
    item: Item,
    level: str,
    model: str,
    layers: tuple[int, ...],
    heads: tuple[int, ...],
    pooling: str,
    mask: Mask,
) -> SentenceMaps:
    sentence, words = item.sentence, item.words
    word_of_row = np.full(len(item.row_sizes), -1)
    word_of_row[item.word_rows] = range(len(words))
    axes = {
        "word": Axis(tuple(item.row_labels), tuple(word_of_row.tolist()), tuple(item.row_sizes))
    }
    if level == "token":
        axes["token"] = Axis(tuple(item.tokens), tuple(item.word_of_token))
    tree = None
    if sentence.heads is not None and len(sentence.heads) == len(words):
        parents = tuple(parent - 1 for parent in sentence.heads)
        tree = Tree(parents, sentence.relations or ("",) * len(words))
    return SentenceMaps(
        model=model,
        segments=tuple(" ".join(part) for part in (sentence.words, sentence.words_pair) if part),
        second_segment=len(sentence.words or ()) if sentence.words_pair else None,
        axes=axes,
        layers=layers,
        heads=heads,
        attention=item.attention,
        pooling=pooling,
        mask=mask,
        tree=tree,
        source=f"{os.path.basename(sentence.source)}, line {sentence.line}" * bool(sentence.source),
    )
