"""A block that is nothing like BERT's runs on the engine, and equals a plain NumPy loop."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import softmax

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine import step
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction
from bert_attn_jax.engine.reducer import Needs
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.settings.common import ModelSettings

HEADS, DIM = 2, 128


class CausalBlock(nnx.Module):
    """Pre-norm and causal, with one matrix, rotated queries and a slope for each head."""

    def __init__(self, seed):
        self.matrix = nnx.Param(np.random.default_rng(seed).normal(0, 0.1, (DIM, DIM)).astype("f"))

    def queries_and_keys(self, x, positions, precision):
        keys = self.values(x, precision)
        return keys * jnp.cos(positions)[:, None, None], keys

    def values(self, x, precision):
        normed = x / jnp.sqrt(jnp.square(x).mean(axis=-1, keepdims=True))
        return (normed @ self.matrix[...]).reshape(len(x), HEADS, -1)

    def permitted(self, positions):
        return positions[:, None] >= positions[None, :]

    def maps(self, queries, keys, pairs, precision):
        back = pairs.positions[:, None] - pairs.positions[None, :]
        allowed = (pairs.inputs[:, None] == pairs.inputs[None, :]) & (back >= 0)
        scores = queries @ keys.mT / 64 - pairs.heads[:, None, None] * back[None]
        maps = jax.nn.softmax(jnp.where(allowed[None], scores, -1e30))
        return maps * (pairs.inputs >= 0)[None, :, None]

    def finish(self, x, context, positions, precision):
        return x + context.reshape(x.shape)

    def value_norms(self, x, precision):
        return jnp.linalg.norm(self.values(x, precision), axis=-1)


def by_hand(matrix, x):
    projected = x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True)) @ matrix
    maps, output = np.zeros((HEADS, len(x), len(x))), x.copy()
    for head, i in np.ndindex(HEADS, len(x)):
        own = slice(64 * head, 64 * head + 64)
        seen = projected[: i + 1, own]
        scores = seen @ seen[i] * np.cos(i) / 64 - head * (i - np.arange(i + 1))
        maps[head, i, : i + 1] = softmax(scores)
        output[i, own] += softmax(scores) @ seen
    return maps, output


@pytest.mark.parametrize("layout", ["cpu", "cpu, a head at a time", "tpu"])
def test_another_kind_of_block_runs_on_the_engine(small_model, layout, monkeypatch):
    encoder = nnx.clone(small_model.encoder)
    encoder.blocks = nnx.List([CausalBlock(0), CausalBlock(1)])
    model = dataclasses.replace(small_model, encoder=encoder)
    texts = ["The unflappable cat saw the cat", "Hello", "It rains"]
    if "," in layout:
        monkeypatch.setattr(step, "_ENTRIES_IN_CACHE", 1)
        # Another shape, so that no earlier program is reused.
        texts.append("word " * 20)
    sequences = Aligner(model, ModelSettings()).encode([Sentence(text=text) for text in texts])
    engine = Engine(model, ModelSettings(), jax.local_devices()[:1], layout[:3])
    reducer = Extraction(Needs((1, 2), (1, 2), (0, 1)), "token", "mean", "float32")
    [(ordered, (outputs,))] = engine.run(sequences, [reducer])
    assert len(ordered) == len(texts)
    for maps, hidden in zip(outputs["attention"], outputs["hidden"], strict=True):
        first, x = by_hand(np.asarray(encoder.blocks[0].matrix[...]), np.float64(hidden[0]))
        second, _ = by_hand(np.asarray(encoder.blocks[1].matrix[...]), x)
        np.testing.assert_allclose(maps, [first, second], atol=1e-5)
        np.testing.assert_allclose(hidden[1], x, atol=1e-4)
