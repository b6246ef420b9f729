"""Each loss and method, in each family, against PyTorch with hooks, one input at a time."""

import functools
import json

import numpy as np
import pytest

from bert_attn_jax import ablate, load_model
from bert_attn_jax.analyses.importance import piece_targets
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.settings.common import ModelSettings
from tests.experiments.conftest import QUIET
from tests.model.architectures import (
    DECODERS,
    FAMILIES,
    network_class,
    pytorch_shapes,
    write_architecture,
)

pytestmark = pytest.mark.torch

TEXTS = ("a b", "the cat saw the dog", "Zoë left at 5.", "he met the other two", "no")
LABELS = (2, 0, 1, 1, 2)
_JOINING = ("attention.output.dense", "out_lin", "attention.dense", "attn.c_proj", "o_proj")
_JOINING += ("attn.Wo", "attn.o")


@pytest.fixture(autouse=True)
def _one_thread():
    """On such small tensors, threads only wait for each other."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


class Hooked:
    def __init__(self, name, folder, task, heads):
        import torch

        self._network = network_class(name, task).from_pretrained(folder, dtype=torch.float32)
        self._heads = heads
        for path, module in self._network.named_modules():
            if path.endswith(_JOINING):
                module.register_forward_pre_hook(self._edit)

    def _edit(self, _, given):
        context, layer = given[0].unflatten(-1, (self._heads, -1)), len(self.contexts)
        self.contexts.append(context[0].detach())
        gate = self._gates[layer, :, None]
        return (gate * context + (1 - gate) * self._fill[layer]).flatten(-2)

    def __call__(self, ids, gates, fill):
        import torch

        self.contexts, self._gates, self._fill = [], gates, fill
        return self._network(torch.tensor([ids])).logits[0]


def by_hooks(name, folder, task, model, by_mean, labelled):
    """The loss, each head's change, and each input's gradient."""
    import torch
    from torch.nn.functional import cross_entropy

    config = model.config
    network, shape = Hooked(name, folder, task, config.heads), (config.layers, config.heads)
    inputs = Aligner(model, ModelSettings()).encode([Sentence(text=text) for text in TEXTS])
    if task == "language" and name not in DECODERS:
        inputs = list(map(piece_targets(model, 0), inputs))
    ones, fill = torch.ones(shape), torch.zeros(*shape, config.head_dim)
    predicted, contexts = [], []
    for one in inputs:
        predicted.append(network(one.ids, ones, fill).argmax())
        contexts.append(torch.stack(network.contexts))
    fill = torch.cat(contexts, 1).mean(1) if by_mean else fill

    def loss(number, gates):
        ids, scores = inputs[number].ids, network(inputs[number].ids, gates, fill)
        if task == "classifier":
            return cross_entropy(
                scores, torch.tensor(LABELS[number]) if labelled else predicted[number]
            )
        if name in DECODERS:
            return cross_entropy(scores[:-1], torch.tensor(ids[1:]))
        return cross_entropy(scores, torch.tensor(inputs[number].targets), ignore_index=-1)

    @torch.no_grad()
    def mean_loss(gates):
        return np.mean([float(loss(number, gates)) for number in range(len(TEXTS))])

    edited = [mean_loss(1 - alone.view(shape)) for alone in torch.eye(ones.numel())]
    each = (functools.partial(loss, number) for number in range(len(TEXTS)))
    slopes = np.stack([torch.autograd.functional.jacobian(one, ones) for one in each])
    return mean_loss(ones), np.reshape(edited, shape) - mean_loss(ones), slopes


def check(name, tmp_path, task, cases, **config):
    shapes = pytorch_shapes(name, tmp_path / "shapes", task, **config)
    if task == "classifier":
        config["architectures"] = ["ForSequenceClassification"]
    folder = write_architecture(name, tmp_path / "model", shapes, **config)
    rows = [json.dumps({"text": t, "y": y}) for t, y in zip(TEXTS, LABELS, strict=True)]
    (tmp_path / "in.jsonl").write_text("\n".join(rows))
    model = load_model(folder)
    answer = functools.cache(functools.partial(by_hooks, name, folder, task, model))
    for number, (method, column) in enumerate(cases):
        given = {"model": model, "method": method, "label_column": column, **QUIET}
        result = ablate(tmp_path / "in.jsonl", tmp_path / str(number), **given)
        loss, changes, slopes = answer(method == "mean", column)
        expected = -slopes.mean(0) if method == "gradient" else changes
        assert np.abs(expected).max() > 1e-3
        assert result["loss"] == pytest.approx(loss, abs=3e-5)
        np.testing.assert_allclose(result["change"], expected, atol=3e-5)
        np.testing.assert_allclose(result["gradient"]["change"], -slopes.mean(0), atol=3e-5)
        np.testing.assert_allclose(result["gradient"]["importance"], abs(slopes).mean(0), atol=3e-5)


@pytest.mark.parametrize("name", ["bert", *FAMILIES])
def test_the_loss_on_pieces(name, tmp_path):
    check(name, tmp_path, "language", [("zero", None), ("mean", None), ("gradient", None)])


def test_a_single_block_that_mixes_neighbours(tmp_path):
    check(
        "deberta-v2 with a convolution", tmp_path, "language", [("zero", None)], num_hidden_layers=1
    )


# They pool the first piece, the last, and the mean.
@pytest.mark.parametrize("name", ["distilbert", "gpt2", "modernbert with biases"])
def test_a_classifiers_loss(name, tmp_path):
    cases = [(method, column) for method in ("zero", "mean", "gradient") for column in ("y", None)]
    check(name, tmp_path, "classifier", cases, num_labels=3)
