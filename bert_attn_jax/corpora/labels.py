"""A sentence's label for each word, by the name that a user would give it."""

from collections.abc import Iterable
from typing import Any

from bert_attn_jax.corpora.records import plain_name
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.stream import Malformed, shown
from bert_attn_jax.corpora.tables import as_list

# None for a word that has no label.
Labels = tuple[str | None, ...]

# The attribute of a sentence, if there is one, and the names that mean it.
_SYNONYMS = {
    "upos": ("upos",),
    "xpos": ("xpos",),
    "relations": ("relation", "relations", "deprel", "deprels", "relns"),
    "lemmas": ("lemma", "lemmas"),
    "features": ("feats", "features"),
    "": ("ner", "ner_tags", "entity", "entities"),
}
# Hugging Face's examples mark a word without a label as -100.
_NO_LABEL = (None, "", "_", -100)
MOST_LISTED = 30


def field_of(sentence: Sentence, name: str) -> Any:
    """Whatever its letter case. None if there is none."""
    if name in sentence.fields:
        return sentence.fields[name]
    alike = [key for key in sentence.fields if plain_name(key) == plain_name(name)]
    if len(alike) > 1:
        raise Malformed(f"expected one field named {name}, but found {shown(alike)}")
    return sentence.fields[alike[0]] if alike else None


def word_values(sentence: Sentence, name: str, words: int | None) -> list[Any] | None:
    """Of a tag, a column or a morphological feature. None if the sentence has no such thing."""
    attribute, names = next(
        (pair for pair in _SYNONYMS.items() if plain_name(name) in pair[1]), ("", ())
    )
    values = getattr(sentence, attribute, None)
    for one in (name, *names):
        values = values or field_of(sentence, one)
    if values in (None, "", []):
        return None if names else _feature(sentence, name, words)
    # In a table's cell, a list is written as Python does, or with spaces.
    values = as_list(values) if isinstance(values, str) else values
    values = values.split() if isinstance(values, str) else values
    if not isinstance(values, list | tuple) or words not in (None, len(values)):
        wanted = f"{words or 'a list of'} {name}"
        found = len(values) if isinstance(values, list | tuple) else shown(values)
        raise Malformed(f"expected {wanted}, one for each word, but found {found}")
    return list(values)


def word_labels(sentence: Sentence, name: str, words: int | None) -> Labels | None:
    values = word_values(sentence, name, words)
    if plain_name(name) in _SYNONYMS["features"]:
        # To have no features is one of the combinations, also for all words of a tagged sentence.
        blank = [None for _ in sentence.upos or sentence.xpos or ()]
        return tuple(str(value or "_") for value in values or blank) or None
    if values is None:
        return None
    return tuple(None if value in _NO_LABEL else as_label(value, name) for value in values)


def as_label(value: Any, name: str) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if not isinstance(value, str | int):
        raise Malformed(f"expected {name} to hold names or whole numbers, but found {shown(value)}")
    return str(value)


def is_feature(sentence: Sentence, name: str) -> bool:
    return field_of(sentence, name) is None and _feature(sentence, name, None) is not None


def _feature(sentence: Sentence, name: str, words: int | None) -> list[str | None] | None:
    key = name.casefold()
    values = [_features_in(cell).get(key) for cell in word_values(sentence, "feats", words) or ()]
    return values if any(values) else None


def _features_in(cell: Any) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in str(cell).split("|"))
    return {key.casefold(): value for key, equals, value in pairs if equals}


def label_names(sentence: Sentence) -> list[str]:
    """Those that it has, for a message."""
    tags = [names[0] for tag, names in _SYNONYMS.items() if getattr(sentence, tag, None)]
    cells = (pair for cell in sentence.features or () for pair in cell.split("|"))
    features = sorted({pair.partition("=")[0] for pair in cells if "=" in pair})
    return [*tags, *features, *(key for key in sentence.fields if key not in tags)]


def listed(names: Iterable[str]) -> str:
    """The first of them, for a message."""
    return ", ".join(list(names)[:MOST_LISTED])
