"""The analyses as plain loops over one unpadded input at a time, for the tests to compare with."""

import functools
from collections import Counter, defaultdict

import jax
import numpy as np
from flax import nnx
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

LENGTH = 48


@functools.partial(jax.jit, static_argnums=0)
def _forward(graph, state, ids, segments, mask, offsets):
    return nnx.merge(graph, state)(ids, segments, mask, offsets)


class PlainModel:
    """The encoder on one sequence, with none of the engine."""

    def __init__(self, model, length=LENGTH):
        self.model, self._length = model, length
        self.grid = (model.config.layers, model.config.heads)
        self._parts = nnx.split(model.encoder)

    def run(self, sequence, offsets=None):
        size, length, places = len(sequence.ids), self._length, np.arange(self._length)
        ids = np.pad(sequence.ids, (0, length - size))
        segments = (places >= sequence.ones_from) & (places < size)
        offsets = np.zeros((*self.grid, length, length), np.float32) if offsets is None else offsets
        maps, hidden = _forward(*self._parts, ids, segments.astype(int), places < size, offsets)
        return np.float64(maps)[..., :size, :size], np.float64(hidden)[:, :size]

    def attention(self, sequence, weighting="attention"):
        maps, hidden = self.run(sequence)
        if weighting == "norm":
            for layer, head in np.ndindex(self.grid):
                block = self.model.encoder.blocks[layer]
                config, x = self.model.config, hidden[layer]
                if config.design.norm == "rms":
                    x = x / np.sqrt((x**2).mean(1, keepdims=True) + config.layer_norm_epsilon)
                    x = x * np.array(block.attention_norm.weight[...])
                values = x @ np.array(block.value.weight[...]).T
                if config.design.attention_bias:
                    values += np.array(block.value.bias[...])
                shared = head * config.key_value_heads // config.heads
                values = np.split(values, config.key_value_heads, 1)[shared]
                output = np.split(np.array(block.output.weight[...]), self.grid[1], 1)[head]
                maps[layer, head] *= np.linalg.norm(values @ output.T, axis=1)
            maps /= maps.sum(axis=-1, keepdims=True)
        return maps


def by_word(maps, sequence, pooling="mean"):
    """[layer, head, word, word], without the special tokens."""
    rows = np.split(np.arange(len(sequence.ids)), np.cumsum(sequence.row_sizes)[:-1])
    rows = rows[sequence.opening :][: len(sequence.words)]
    words = np.zeros((*maps.shape[:2], len(rows), len(rows)))
    for i, source in enumerate(rows):
        from_word = maps[:, :, source[:1] if pooling == "first" else source].mean(axis=2)
        for j, target in enumerate(rows):
            words[:, :, i, j] = from_word[..., target].sum(axis=-1)
    return words


def classes(sequence, tokenizer):
    def of(place, piece):
        if not place:
            return "cls"
        if piece in tokenizer.special_tokens.closing:
            return "sep"
        if tokenizer.vocabulary[piece].lstrip("Ġ▁") in (".", ","):
            return "punctuation"
        return "other"

    return np.array([of(place, piece) for place, piece in enumerate(sequence.ids)])


def surface(maps, kinds):
    size, is_sep = len(kinds), kinds == "sep"
    to_sep = maps[..., is_sep].sum(axis=-1)
    offsets = {"previous": -1, "self": 0, "next": 1} | {str(k): k for k in range(-5, 6)}
    return {
        **{name: np.trace(maps, k, axis1=2, axis2=3) / size for name, k in offsets.items()},
        **{
            name: maps[..., kinds == name].sum(axis=(2, 3)) / size
            for name in ("cls", "sep", "punctuation")
        },
        "sep_to_sep": to_sep[..., is_sep].mean(axis=-1),
        "other_to_sep": to_sep[..., ~is_sep].mean(axis=-1),
        "entropy": entropy(maps, axis=-1).mean(axis=-1),
        "cls_entropy": entropy(maps[:, :, 0], axis=-1),
        "uniform_entropy": np.log(size),
    }


def summed_divergences(maps):
    heads = maps.reshape(-1, *maps.shape[2:])
    return np.array([[np.square(jensenshannon(p, q, axis=1)).sum() for q in heads] for p in heads])


def parents(word_maps):
    """[direction, layer, head, word], counted from 1; -1 if no other word has any weight."""
    size = word_maps.shape[-1]
    found = np.full((2, *word_maps.shape[:3]), -1)
    for direction, layer, head, word in np.ndindex(found.shape):
        scores = word_maps[layer, head].T if direction else word_maps[layer, head]
        if others := [other for other in range(size) if other != word and scores[word, other]]:
            found[direction, layer, head, word] = 1 + max(others, key=scores[word].__getitem__)
    return found


def syntax(sentences, predictions, clitics=False):
    """By relation: the number of words, each head's hits, and each offset's."""
    counts, hits, offset_hits = Counter(), defaultdict(int), defaultdict(Counter)
    for sentence, predicted in zip(sentences, predictions, strict=True):
        size = len(sentence.words)
        for word, (gold, relation) in enumerate(
            zip(sentence.heads, sentence.relations, strict=True)
        ):
            moves = clitics and relation == "nmod:poss" and sentence.words[word + 1] == "'s"
            asked = word + moves
            for name in ("all", relation):
                counts[name] += 1
                hits[name] += predicted[..., asked] == gold
                for k in (-3, -2, -1, 1, 2, 3):
                    offset_hits[name][k] += min(max(asked + 1 + k, 0), size) == gold
    return counts, hits, offset_hits


def coreference(word_maps, mentions):
    """For each anaphor, its type and each head's hit under both sets of candidates."""
    for mention in mentions:
        earlier = [other for other in mentions if other.head < mention.head]
        right = [other.head for other in earlier if other.entity == mention.entity]
        if right:
            row = word_maps[:, :, mention.head]
            heads = np.array(sorted({other.head for other in earlier}))
            may = row[..., right].any(axis=-1)
            yield {
                "type": mention.type,
                "reachable": may,
                "earlier_words": may & np.isin(row[..., : mention.head].argmax(axis=-1), right),
                "earlier_mentions": may & np.isin(heads[row[..., heads].argmax(axis=-1)], right),
                "nearest": heads[-1] in right,
            }
