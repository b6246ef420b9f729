"""Maps that need no model, and what plain loops make of them."""

import numpy as np

from bert_attn_jax.report.viewer.maps import Axis, Display, SentenceMaps, Tree

WORDS = ("The", "keys", "to", "the", "cupboard", "are", "unfindable", ".")
TREE = Tree(
    (1, 6, 4, 4, 1, 6, -1, 6), ("det", "nsubj", "case", "det", "nmod", "cop", "root", "punct")
)
START = Display((0, 0), "token", "attention", special_tokens=True, arcs=True)


def made_up_maps(words=WORDS, layers=2, heads=3, sharpness=2.0, **more):
    """A word has a piece for each five characters. The special tokens are RoBERTa's."""
    pieces = [
        (word[at : at + 5], index)
        for index, word in enumerate(words)
        for at in range(0, max(len(word), 1), 5)
    ]
    tokens, word_of = zip(("<s>", -1), *pieces, ("</s>", -1), strict=True)
    rng = np.random.default_rng(0)
    size = len(tokens)
    scores = np.exp(sharpness * rng.standard_normal((layers, heads, size, size), np.float32))
    fields = {
        "model": "made-up/model",
        "segments": (" ".join(words),),
        "axes": {
            "token": Axis(tokens, word_of),
            "word": Axis(("<s>", *words, "</s>"), (-1, *range(len(words)), -1)),
        },
        "layers": tuple(range(1, layers + 1)),
        "heads": tuple(range(1, heads + 1)),
        "attention": scores / scores.sum(-1, keepdims=True),
        "value_norms": rng.uniform(0.1, 3, (layers, heads, size)).astype(np.float32),
    }
    return SentenceMaps(**{**fields, **more})


def looped(maps, head, level="token", weighting="attention"):
    rows = maps.attention[head].astype(float).tolist()
    if weighting == "norm":
        norms = maps.value_norms[head].astype(float).tolist()
        rows = [[a * norm for a, norm in zip(row, norms, strict=True)] for row in rows]
        rows = [[a / total for a in row] for row, total in zip(rows, map(sum, rows), strict=True)]
    if level == "token":
        return np.array(rows)
    groups = []
    for piece, word in enumerate(maps.axes["token"].word):
        if word < 0 or word != maps.axes["token"].word[piece - 1]:
            groups.append([])
        groups[-1].append(piece)
    sources = [group[:1] for group in groups] if maps.pooling == "first" else groups
    return np.array(
        [
            [sum(rows[i][j] for i in source for j in target) / len(source) for target in groups]
            for source in sources
        ]
    )
