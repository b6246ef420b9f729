"""A probe's predictions for one sentence, as a tree."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.prediction import Predictor, predict_each
from bert_attn_jax.probes.structural import Structural
from bert_attn_jax.probes.treebank import word_states
from bert_attn_jax.probes.trees import (
    heads_from_edges,
    is_all_punctuation,
    punctuation,
    spanning_trees,
)
from bert_attn_jax.store.item import Item

_CLITIC = re.compile(r"(.+?)(n['’]t|['’](?:s|m|d|re|ve|ll))", re.IGNORECASE)
_INITIALS = re.compile(r"(?:[^\W\d_]\.){2,}")
_RUN = re.compile(r"((.)\2*)")


@dataclass(frozen=True, eq=False)
class Parse:
    """What a probe makes of a sentence. What its kind does not predict is None.

    `heads` are as in CoNLL: 0 is the root and 1 the first word. A structural probe B also gives
    `distances`, ‖B(h_i − h_j)‖² as [word, word], and `depths`, ‖B h_i‖² as [word].

    Example:
        print(probe.parse("The chef ran.").conllu())
    """

    words: tuple[str, ...]
    heads: tuple[int, ...] | None
    distances: Float[np.ndarray, "word word"] | None = field(default=None, repr=False)
    depths: Float[np.ndarray, " word"] | None = field(default=None, repr=False)

    def conllu(self) -> str:
        """The sentence in CoNLL-U, with its closing blank line. A probe predicts no labels."""
        words = [" ".join(word.split()) or "_" for word in self.words]
        lines = [f"# text = {' '.join(words)}"]
        for index, word in enumerate(words):
            head = "_" if self.heads is None else str(self.heads[index])
            relation = {"_": "_", "0": "root"}.get(head, "dep")
            depth = "_" if self.depths is None else f"Depth={self.depths[index]:.2f}"
            lines.append("\t".join([str(index + 1), word, *"____", head, relation, "_", depth]))
        return "\n".join(lines) + "\n\n"


def structural_parses(
    task: str, arrays: Mapping[str, np.ndarray], items: Sequence[Item], place: int = 0
) -> list[Parse]:
    """By a saved probe's `arrays`, from the hidden layer at `place` in the items."""
    tasks = {task: arrays["projection"]}
    if "depth_projection" in arrays:
        tasks["depth"] = arrays["depth_projection"]
    inputs = {"hidden": "hidden"}
    predictors = [Predictor(Structural(t), {"matrix": p.T}, inputs) for t, p in tasks.items()]
    hidden = [word_states(item, item.word_positions)[place] for item in items]
    examples = Examples(np.array([len(h) for h in hidden]), {"hidden": Field(hidden.__getitem__)})
    return [
        _spanning_parse(item.sentence, **dict(zip(tasks, outputs, strict=True)))
        for item, outputs in zip(items, predict_each(predictors, examples), strict=True)
    ]


def _spanning_parse(
    sentence: Sentence,
    distance: Float[np.ndarray, "word word"] | None = None,
    depth: Float[np.ndarray, " word"] | None = None,
) -> Parse:
    """The minimum spanning tree that UUAS scores, with punctuation hung from the nearest word.

    The root is the shallowest word. Without depths it is the word nearest to all the others.
    """
    words, is_punctuation = sentence.words or (), punctuation(sentence)
    if distance is None:
        return Parse(words, None, None, depth)
    distances = np.maximum(distance, 0)
    keep = np.ones_like(is_punctuation) if is_punctuation.all() else ~is_punctuation
    heights = distances[:, keep].sum(axis=1) if depth is None else depth
    root = int(np.where(keep, heights, np.inf).argmin())
    heads = heads_from_edges(spanning_trees(distances[None], keep[None])[0], root)
    nearest = np.where(keep[None, :], distances, np.inf).argmin(axis=1) + 1
    return Parse(words, tuple(np.where(keep, heads, nearest).tolist()), distances, depth)


def treebank_words(text: str, whole: Collection[str] = ()) -> tuple[str, ...]:
    """Cuts at spaces, then parts punctuation and English clitics from the edges of each word.

    The probes learn from treebanks, where "mat." and "don't" are two words each. Each of
    `whole`, such as [MASK], is a word wherever it stands.
    """
    if present := sorted((one for one in whole if one in text), key=len, reverse=True):
        parts = re.split(f"({'|'.join(map(re.escape, present))})", text)
        cut = ((part,) if at % 2 else treebank_words(part) for at, part in enumerate(parts))
        return tuple(word for words in cut for word in words)
    words: list[str] = []
    for chunk in text.split():
        start, end = 0, len(chunk)
        while start < end and is_all_punctuation(chunk[start]):
            start += 1
        while start < end and is_all_punctuation(chunk[end - 1]):
            end -= 1
        if _CLITIC.fullmatch(f"x{chunk}") and start == 1:
            start = 0
        if _INITIALS.fullmatch(chunk[start : end + 1]):
            end += 1
        clitic = _CLITIC.fullmatch(chunk[start:end])
        words += [run for run, _ in _RUN.findall(chunk[:start])]
        words += clitic.groups() if clitic else [chunk[start:end]] * (start < end)
        words += [run for run, _ in _RUN.findall(chunk[end:])]
    return tuple(words)
