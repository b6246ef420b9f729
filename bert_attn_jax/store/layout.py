"""The store's format: what the manifest says, and what a row of a shard holds."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bert_attn_jax.corpora.sentence import Mention, SenseTag, Sentence

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SHARDS = "shards"
# The columns that hold a flat array for each item.
ARRAYS = ("attention", "hidden")

_TEXTS = ("text", "text_pair")
_LISTS = ("heads", "relations", "upos", "xpos", "lemmas", "features")


@dataclass(frozen=True)
class Layout:
    """What the arrays' axes hold. Layers and heads count from 1; hidden layers from 0."""

    level: str
    layers: tuple[int, ...]
    heads: tuple[int, ...]
    hidden_layers: tuple[int, ...]
    dim: int
    dtype: str = "float16"
    # Hidden states of the sense-tagged words alone, one for each tag.
    tagged_only: bool = False

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Layout":
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in fields.items()
        }
        return cls(**values)

    def covers(self, other: "Layout") -> bool:
        return all(
            set(getattr(other, axis)) <= set(getattr(self, axis))
            for axis in ("layers", "heads", "hidden_layers")
        )


def annotations_as_json(sentence: Sentence) -> str:
    present = {
        name: value
        for name in (*_TEXTS, *_LISTS, "mentions", "senses", "notes")
        if (value := getattr(sentence, name))
    }
    return json.dumps(present, ensure_ascii=False)


def sentence_from_row(row: Mapping[str, Any]) -> Sentence:
    """The input as words, whatever form it came in."""
    present = json.loads(row["annotations"])
    words, first = tuple(row["words"]), row["first_segment_words"]
    lists: dict[str, Any] = {name: tuple(present[name]) for name in _LISTS if name in present}
    return Sentence(
        source=row["source"],
        line=row["line"],
        document=row["document"],
        words=words[:first],
        words_pair=words[first:] or None,
        mentions=tuple(Mention(*mention) for mention in present.get("mentions", ())),
        senses=tuple(
            SenseTag(word, lemma, pos, tuple(keys), instance)
            for word, lemma, pos, keys, instance in present.get("senses", ())
        ),
        fields=json.loads(row["fields"]),
        notes=tuple(present.get("notes", ())),
        **lists,
    )
