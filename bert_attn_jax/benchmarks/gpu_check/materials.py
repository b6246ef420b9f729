"""A model with random weights, its tokenizer and its corpora, all made from the bundled sample."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.sentence import Sentence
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


@dataclass(frozen=True)
class Materials:
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def treebank(self) -> Path:
        """A few sentences with trees and mentions."""
        return self.folder / "checked.conllu"

    @property
    def long_input(self) -> Path:
        return self.folder / "long.txt"

    @property
    def timed(self) -> Path:
        return self.folder / "timed.jsonl"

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
    tables = {"word": vocabulary, "position": _POSITIONS, "token_type": 2}
    block: dict[str, tuple[int, ...]]
    block = {f"attention.self.{name}": (dim, dim) for name in ("query", "key", "value")}
    block |= {"attention.output.dense": (dim, dim), "attention.output.LayerNorm": (dim,)}
    block |= {"intermediate.dense": (4 * dim, dim), "output.dense": (dim, 4 * dim)}
    block |= {"output.LayerNorm": (dim,)}
    modules: dict[str, tuple[int, ...]] = {
        "bert.embeddings.LayerNorm": (dim,),
        "cls.predictions.transform.dense": (dim, dim),
        "cls.predictions.transform.LayerNorm": (dim,),
    }
    for layer in range(layers):
        modules |= {f"bert.encoder.layer.{layer}.{name}": shape for name, shape in block.items()}
    shapes: dict[str, tuple[int, ...]] = {"cls.predictions.bias": (vocabulary,)}
    shapes |= {f"bert.embeddings.{name}_embeddings.weight": (n, dim) for name, n in tables.items()}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    random, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        # With BERT's own start every map is nearly flat, and a wrong one would look right.
        scale = 1.4 / dim**0.5 if name.endswith(("query.weight", "key.weight")) else 0.02
        noise = random.standard_normal(shape, np.float32) * np.float32(scale)
        tensors[name] = noise + name.endswith("LayerNorm.weight")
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
