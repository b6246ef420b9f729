"""Mentions as coreference scoring sees them: head word, type, agreement, and antecedents."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bert_attn_jax.corpora.sentence import Mention, Sentence

TYPES = ("pronoun", "proper", "nominal")

GUESSED_HEADS = (
    "Some mentions have no tree. Their head is taken to be the last word before the first"
    " preposition, relative word or clause-level punctuation, by English word order."
)
GUESSED_TYPES = (
    "Some mentions have no tags. A head that is an English personal pronoun counts as a pronoun,"
    " another capitalised head as proper, and the rest as nominal."
)


class Agreement(NamedTuple):
    """An empty value is unknown, and agrees with all."""

    number: str = ""
    gender: str = ""
    person: str = ""

    def agrees_with(self, other: "Agreement") -> bool:
        # Universal Dependencies writes "Fem,Masc" for a form that may be either.
        return all(
            not mine or not theirs or not set(mine.split(",")).isdisjoint(theirs.split(","))
            for mine, theirs in zip(self, other, strict=True)
        )


class Described(NamedTuple):
    """Positions count words from 0, and `end` is the first after the mention."""

    start: int
    end: int
    head: int
    entity: str
    type: str
    agreement: Agreement
    guesses: tuple[str, ...] = ()

    def moved(self, by: int) -> "Described":
        return self._replace(start=self.start + by, end=self.end + by, head=self.head + by)


_PRONOUNS = {
    word: agreement
    for words, agreement in {
        "i me my mine myself": Agreement("Sing", "", "1"),
        "we us our ours ourselves": Agreement("Plur", "", "1"),
        "you your yours ye": Agreement("", "", "2"),
        "yourself thou thee thy thine thyself": Agreement("Sing", "", "2"),
        "yourselves": Agreement("Plur", "", "2"),
        "he him his himself": Agreement("Sing", "Masc", "3"),
        "she her hers herself": Agreement("Sing", "Fem", "3"),
        "it its itself": Agreement("Sing", "Neut", "3"),
        "they them their theirs themselves": Agreement("Plur", "", "3"),
    }.items()
    for word in words.split()
}


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_PENN_TAGS = _set_of(
    "CC CD DT EX FW IN JJ JJR JJS LS MD NN NNS NNP NNPS PDT POS PRP PRP$ RB RBR RBS RP SYM TO UH"
    " VB VBD VBG VBN VBP VBZ WDT WP WP$ WRB"
)
_PENN_NUMBER = {"NN": "Sing", "NNP": "Sing", "NNS": "Plur", "NNPS": "Plur"}
_UPOS_TYPES = {"PRON": "pronoun", "PROPN": "proper"}
_STARTS_MODIFIER = _set_of(
    "of in on at to for from with without by about under over near between among against into"
    " like who whom whose which that where when , ; : ( -lrb- -- —"
)
_CLITICS = _set_of("'s ’s")


def describe(sentence: Sentence) -> Iterator[Described]:
    for mention in sentence.mentions:
        head = _head_in_tree(sentence.heads, mention) if sentence.heads else None
        guesses: tuple[str, ...] = ()
        if head is None:
            head, guesses = _guess_head(sentence, mention), (GUESSED_HEADS,)
        kind = _tagged_type(sentence, head)
        if kind is None:
            kind, guesses = _guess_type(_words(sentence)[head]), (*guesses, GUESSED_TYPES)
        agreement = _agreement(sentence, head, kind)
        yield Described(mention.start, mention.end, head, mention.entity, kind, agreement, guesses)


def _words(sentence: Sentence) -> tuple[str, ...]:
    return sentence.words or ()


def _tag(column: tuple[str, ...] | None, word: int) -> str:
    return column[word] if column and column[word] not in ("_", "-") else ""


def _head_in_tree(heads: tuple[int, ...], mention: Mention) -> int | None:
    """The first word whose parent lies outside the mention."""
    span = range(mention.start, mention.end)
    return next((word for word in span if heads[word] - 1 not in span), None)


def _guess_head(sentence: Sentence, mention: Mention) -> int:
    words = _words(sentence)
    head = None
    for word in range(mention.start, mention.end):
        text, tag = words[word].lower(), _tag(sentence.xpos, word)
        # "a tall, thin man": where tags say that no noun has come yet, the head is still ahead.
        is_early = head is None or _tag(sentence.xpos, head).startswith(("JJ", "RB"))
        in_compound = word > 0 and words[word - 1] == "-"
        if (text in _STARTS_MODIFIER or tag in ("IN", "TO")) and not (is_early or in_compound):
            break
        if text not in _CLITICS and any(character.isalnum() for character in text):
            head = word
    return mention.end - 1 if head is None else head


def _tagged_type(sentence: Sentence, head: int) -> str | None:
    xpos, upos = _tag(sentence.xpos, head), _tag(sentence.upos, head)
    if xpos in _PENN_TAGS:
        return {"PRP": "pronoun", "NNP": "proper"}.get(xpos[:3], "nominal")
    return _UPOS_TYPES.get(upos, "nominal") if upos else None


def _guess_type(word: str) -> str:
    if word.lower() in _PRONOUNS and word not in ("US", "IT"):
        return "pronoun"
    return "proper" if word[:1].isupper() else "nominal"


def _agreement(sentence: Sentence, head: int, kind: str) -> Agreement:
    """From the head's features; failing those, from the English pronoun or the Penn tag."""
    features = dict(part.partition("=")[::2] for part in _tag(sentence.features, head).split("|"))
    if kind == "pronoun":
        known = _PRONOUNS.get(_words(sentence)[head].lower(), Agreement())
    else:
        known = Agreement(_PENN_NUMBER.get(_tag(sentence.xpos, head), ""), "", "3")
    if "Number[psor]" in features or "Person[psor]" in features:
        # Its plain features are then those of the thing possessed.
        features = {key[:-6]: value for key, value in features.items() if key.endswith("[psor]")}
    number = features.get("Number", known.number)
    return Agreement(
        {"Ptan": "Plur", "Coll": "Sing"}.get(number, number),
        features.get("Gender", known.gender),
        features.get("Person", known.person),
    )


class Anaphor(NamedTuple):
    """A mention that has a mention of the same entity with an earlier head in its window."""

    mention: Described
    # The heads of those mentions: predicting any of these words is a hit.
    antecedents: tuple[int, ...]


def anaphors(mentions: Sequence[Described]) -> list[Anaphor]:
    heads: dict[str, set[int]] = {}
    for mention in mentions:
        heads.setdefault(mention.entity, set()).add(mention.head)
    found = [
        Anaphor(mention, tuple(sorted(h for h in heads[mention.entity] if h < mention.head)))
        for mention in mentions
    ]
    return [anaphor for anaphor in found if anaphor.antecedents]


def baseline_choices(
    words: Sequence[str], mentions: Sequence[Described], mention: Described
) -> list[int]:
    """The word that each of BASELINES predicts: the head of an earlier mention."""
    earlier = [other for other in mentions if other.head < mention.head]

    def same_string(other: Described) -> bool:
        return other.end - other.start == mention.end - mention.start and all(
            words[other.start + place].lower() == word.lower()
            for place, word in enumerate(words[mention.start : mention.end])
        )

    def same_head(other: Described) -> bool:
        return words[other.head].lower() == words[mention.head].lower()

    def agreeing(other: Described) -> bool:
        return other.agreement.agrees_with(mention.agreement)

    def nearest(*rules: Callable[[Described], bool]) -> int:
        for rule in rules:
            if passing := [other.head for other in earlier if rule(other)]:
                return max(passing)
        return max(other.head for other in earlier)

    return [nearest(), nearest(same_head), nearest(same_string, same_head, agreeing)]
