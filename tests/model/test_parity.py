import numpy as np
import pytest

from bert_attn_jax import attend, extract, load_model
from tests.model import families

LONG = " ".join(["Although the committee had met twice, nobody recalled why."] * 9)


def saved(name, number):
    with np.load(families.ANSWERS) as answers:
        start = f"{name} {number} "
        return {key[len(start) :]: answers[key] for key in answers if key.startswith(start)}


def assert_equals_saved(name, model):
    for number, ours in enumerate(families.run_ours(model, families.INPUTS)):
        families.assert_agree(families.excerpt(ours), saved(name, number))


def test_small_bert_equals_the_saved_answers(small_model):
    assert_equals_saved(families.SMALL, small_model)


@pytest.mark.parametrize("family", families.EACH_MINIATURE)
def test_each_family_equals_the_saved_answers(family, miniature):
    assert_equals_saved(family, miniature(family))


@pytest.mark.torch
@pytest.mark.parametrize("name", [families.SMALL, *families.REAL])
def test_real_weights_equal_pytorch(name, tmp_path):
    model, inputs = load_model(name), (*families.INPUTS, (LONG, None))
    assert_equals_saved(name, model)
    theirs = list(families.run_pytorch(name, inputs))
    for ours, expected in zip(families.run_ours(model, inputs), theirs, strict=True):
        families.assert_agree(ours, expected)

    (tmp_path / "in.txt").write_text(LONG)
    (stored,) = extract(tmp_path / "in.txt", tmp_path / "out", model=model)
    assert stored.attention.dtype == np.float16
    np.testing.assert_allclose(stored.attention, theirs[-1]["attention"], atol=1e-3, rtol=0)


@pytest.mark.torch
def test_a_pytorch_model_in_memory(small_model):
    import torch
    from transformers import AutoModel

    network = AutoModel.from_pretrained(families.SMALL, attn_implementation="eager").eval()
    with torch.no_grad():
        network.encoder.layer[1].attention.self.query.weight.mul_(2)
        expected = network(torch.tensor([[101, 1996, 4937, 102]]), output_attentions=True)
        model = small_model.with_weights(network.state_dict())
        # Training goes on, and must not reach our copy.
        network.encoder.layer[1].attention.self.query.weight.zero_()
    ours = attend("the cat", model=model).attention
    np.testing.assert_allclose(ours, torch.cat(expected.attentions).numpy(), atol=1e-4)
