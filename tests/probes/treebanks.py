"""Small treebanks, and a plain reading of them that shares no code with the product."""

import csv
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import shortest_path


def conllu(*sentences):
    """Each sentence is "word/head/relation ...". The relation punct makes its word punctuation."""
    lines = []
    for sentence in sentences:
        for number, token in enumerate(sentence.split(" "), 1):
            word, head, relation = token.rsplit("/", 2)
            tag = "PUNCT" if relation == "punct" else "X"
            lines.append(f"{number}\t{word}\t_\t{tag}\t_\t_\t{head}\t{relation}\t_\t_\n")
        lines.append("\n")
    return "".join(lines)


AWKWARD = conllu(
    "Yes/0/root",
    "?/2/punct !/0/punct",
    "Two/0/root roots/0/root here/2/advmod",
    "<script>/2/nsubj $x$/0/root =1+1/2/obj \u200b/3/det 東京/2/obl",
)


class Gold(NamedTuple):
    words: list[str]
    heads: np.ndarray
    relations: np.ndarray
    tags: np.ndarray

    @property
    def paths(self):
        """Between the words, with the root's own place first."""
        graph = np.zeros((len(self.words) + 1,) * 2)
        graph[np.arange(1, len(graph)), self.heads] = 1
        return shortest_path(graph, directed=False)


def read_gold(path, *, one_root=False):
    sentences = []
    for block in path.read_text("utf-8").strip().split("\n\n"):
        rows = [row for line in block.split("\n") if (row := line.split("\t"))[0].isdigit()]
        _, words, _, tags, _, _, heads, relations, *_ = zip(*rows, strict=True)
        if not one_root or heads.count("0") == 1:
            sentences.append(
                Gold(list(words), np.array(heads, int), np.array(relations), np.array(tags))
            )
    return sentences


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def as_flags(keywords):
    """A loaded model goes by its name."""
    return [f"--{key}={value.name if key == 'model' else value}" for key, value in keywords.items()]
