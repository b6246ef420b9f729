"""Every family against PyTorch: through saved answers, and live on all of its settings."""

import re

import numpy as np
import pytest

from bert_attn_jax import attend, load_model
from bert_attn_jax.sample import SAMPLE_PATH
from tests.model import architectures
from tests.model.families import assert_agree


@pytest.mark.parametrize("family", architectures.FAMILIES)
def test_each_family_equals_the_saved_answers(family, architecture):
    with np.load(architectures.ANSWERS) as answers:
        for number, ours in enumerate(architectures.run_ours(architecture(family))):
            assert_agree(
                architectures.excerpt(ours), {k: answers[f"{family} {number} {k}"] for k in ours}
            )


@pytest.mark.torch
@pytest.mark.parametrize("name", architectures.CONFIGS)
def test_each_setting_equals_pytorch(name, tmp_path):
    shapes = architectures.pytorch_shapes(name, tmp_path)
    model = load_model(architectures.write_architecture(name, tmp_path, shapes))
    theirs = list(architectures.run_pytorch(name, tmp_path))
    for ours, expected in zip(architectures.run_ours(model), theirs, strict=True):
        assert_agree(ours, expected)
    ids = theirs[0]["ids"]
    maps, hidden = model.encoder(ids, np.zeros_like(ids), np.ones(len(ids), bool))
    assert_agree(theirs[0] | {"attention": maps, "hidden": hidden}, theirs[0])


@pytest.mark.torch
@pytest.mark.parametrize(
    "name",
    [
        *(*architectures.FAMILIES, "bert", "roberta", "distilbert"),
        *("modernbert with biases", "deberta-v2 with absolute positions"),
    ],
)
def test_each_classifier_equals_pytorch(name, tmp_path):
    tuned = {"id2label": {0: "no", 1: "maybe", 2: "yes"}}
    shapes = architectures.pytorch_shapes(name, tmp_path, "classifier", **tuned)
    tuned["architectures"] = ["AnyForSequenceClassification"]
    model = load_model(architectures.write_architecture(name, tmp_path, shapes, **tuned))
    assert model.encoder.head is None and model.classifier.labels == ("no", "maybe", "yes")
    theirs = architectures.run_pytorch(name, tmp_path, "classifier")
    for ours, expected in zip(architectures.run_ours(model, "classifier"), theirs, strict=True):
        assert_agree(ours, expected)


@pytest.mark.torch
@pytest.mark.parametrize("name", architectures.REAL)
def test_real_weights_equal_pytorch(name):
    import torch
    import transformers

    model = load_model(name)
    kind = transformers.AutoModel
    if model.encoder.head:
        kind = architectures.network_class(model.config.family)
    network = kind.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    sentences = re.findall("^# text = (.*)", SAMPLE_PATH.read_text("utf-8"), re.MULTILINE)
    # The second is longer than ModernBERT's window, and than MPNet's buckets reach.
    for text in ("Zoë's unflappable cat saw 東京.", " ".join(sentences[:12])):
        ids = [tokenizer.bos_token_id] * model.config.causal + tokenizer(text).input_ids
        with torch.no_grad():
            output = network(torch.tensor([ids]), output_attentions=True, output_hidden_states=True)
        item = attend(text, model=model, hidden_layers="all")
        assert item.tokens == tokenizer.convert_ids_to_tokens(ids)
        np.testing.assert_allclose(item.attention, torch.cat(output.attentions), atol=1e-4, rtol=0)
        assert_near(item.hidden, torch.cat(output.hidden_states).numpy())
        if model.encoder.head:
            assert_near(model.encoder.head(item.hidden[-1]), output.logits[0].numpy())


@pytest.mark.torch
@pytest.mark.parametrize("name", ["answerdotai/ModernBERT-base", "EleutherAI/pythia-70m"])
def test_where_float32_is_too_coarse_we_are_about_as_exact_as_pytorch(name):
    """On this text, PyTorch's own maps in float32 are not within 1e-4 of those in float64."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    text = " ".join(["Although the committee had met twice, nobody recalled why."] * 15)
    item = attend(text, model=name)
    ids = torch.tensor([AutoTokenizer.from_pretrained(name).convert_tokens_to_ids(item.tokens)])
    network = AutoModel.from_pretrained(name, attn_implementation="eager")
    with torch.no_grad():
        theirs, exact = (
            torch.cat(network.to(dtype)(ids, output_attentions=True).attentions).numpy()
            for dtype in (torch.float32, torch.float64)
        )
    assert np.linalg.norm(item.attention - exact) < 4 * np.linalg.norm(theirs - exact)
    np.testing.assert_allclose(item.attention[:3], theirs[:3], atol=1e-4, rtol=0)


def assert_near(ours, theirs):
    """Within 1e-3, or that share of a value over 1: pre-norm models have some in the thousands."""
    assert (np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1)).max() < 1e-3
