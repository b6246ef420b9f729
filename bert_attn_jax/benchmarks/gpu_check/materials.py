"""A model with random weights, its tokenizer and its corpora, all made from the bundled sample."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.model.building import checkpoint_names
from bert_attn_jax.model.families import parse_config
from bert_attn_jax.model.families.bert import BERT
from bert_attn_jax.sample import SAMPLE_PATH
from bert_attn_jax.settings.common import ReadSettings

# Layers, heads, width and vocabulary.
SHAPES = {"base": (12, 12, 768, 30522), "tiny": (2, 2, 32, 2048)}
CHECKED_SENTENCES = 24

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_POSITIONS = 512
_LONG_INPUT_WORDS = 180
# Longer words are cut in two, which gives about as many pieces to a word as English has.
_LONGEST_PIECE = 6


class Materials:
    def __init__(self, folder: Path) -> None:
        self.folder, self.model = folder, folder / "model"
        # A few sentences with trees and mentions.
        self.treebank = folder / "checked.conllu"
        self.long_input, self.timed = folder / "long.txt", folder / "timed.jsonl"

    def write(self, shape: str, tokens: int) -> None:
        sentences = [
            one for one in open_corpus(SAMPLE_PATH, ReadSettings()) if isinstance(one, Sentence)
        ]
        words = [word for one in sentences for word in one.words or ()]
        self.model.mkdir(parents=True)
        write_model(self.model, *SHAPES[shape])
        _write_tokenizer(self.model, words)
        blocks = SAMPLE_PATH.read_text("utf-8").split("\n\n")[:CHECKED_SENTENCES]
        self.treebank.write_text("\n\n".join(blocks) + "\n\n", "utf-8")
        self.long_input.write_text(" ".join(words[:_LONG_INPUT_WORDS]) + "\n", "utf-8")
        _write_timed(self.timed, sentences, words, tokens)


def write_model(folder: Path, layers: int, heads: int, dim: int, vocabulary: int) -> None:
    config = {
        "model_type": "bert",
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "hidden_size": dim,
        "intermediate_size": 4 * dim,
        "vocab_size": vocabulary,
        "max_position_embeddings": _POSITIONS,
    }
    parsed, random = parse_config(config, "BERT"), np.random.default_rng(0)
    tensors: dict[str, np.ndarray] = {}

    def source(name: str, shape: tuple[int, ...]) -> Any:
        # With BERT's own start every map is nearly flat, and a wrong one would look right.
        scale = 1.4 / dim**0.5 if name.endswith(("query.weight", "key.weight")) else 0.02
        noise = random.standard_normal(shape, np.float32) * np.float32(scale)
        # By its last name, the decoder's weight is the word embeddings.
        key = checkpoint_names(name, "bert.", parsed)[-1]
        return tensors.setdefault(key, noise + name.endswith("norm.weight"))

    BERT.build(source, parsed, with_head=True)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))


def _write_tokenizer(folder: Path, words: Sequence[str]) -> None:
    pieces = [piece for word in words for piece in _pieces(word.lower())]
    letters = sorted(set("".join(words).lower()))
    vocabulary = dict.fromkeys([*_SPECIAL, *letters, *(f"##{one}" for one in letters), *pieces])
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", "utf-8")
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _pieces(word: str) -> list[str]:
    start, rest = word[:_LONGEST_PIECE], word[_LONGEST_PIECE:]
    return [start, f"##{rest}"] if rest else [start]


def _write_timed(
    path: Path, sentences: Sequence[Sentence], words: Sequence[str], tokens: int
) -> None:
    """The sample's trees over and over, with random words, so that no two inputs are alike."""
    random, trees = np.random.default_rng(0), itertools.cycle(sentences)
    with path.open("w") as file:
        while tokens > 0:
            tree = next(trees)
            drawn = [words[at] for at in random.integers(len(words), size=len(tree.words or ()))]
            record = {"words": drawn, "heads": tree.heads, "relns": tree.relations}
            file.write(json.dumps(record) + "\n")
            tokens -= 2 + sum(len(_pieces(word)) for word in drawn)
