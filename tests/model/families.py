"""The models and inputs on which we are compared with PyTorch, live and through saved answers."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from bert_attn_jax.model.repository import Repository

ANSWERS = Path(__file__).with_name("pytorch_answers.npz")

SMALL = "google/bert_uncased_L-2_H-128_A-2"
REAL = (
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
# Shrunken, seeded copies of each family, which need no large download: real tokenizer, activation.
MINIATURES = {
    "bert": ("google-bert/bert-base-cased", "gelu_new"),
    "roberta": ("FacebookAI/roberta-base", "gelu"),
    "xlm-roberta": ("FacebookAI/xlm-roberta-base", "silu"),
    "distilbert": ("distilbert/distilbert-base-uncased", "relu"),
}
# A vocabulary of 250,000 pieces takes too long to load for the default tests.
EACH_MINIATURE = [
    pytest.param(name, marks=[pytest.mark.slow] * (name == "xlm-roberta")) for name in MINIATURES
]
INPUTS = (
    ("Zoë's unflappable cat saw 東京.", None),
    ("Who won?", "Nobody did."),
)


def seeded_tensor(name, shape):
    # RandomState's stream is frozen, so the saved answers hold for every NumPy.
    noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-0.6, 0.6, shape)
    return (noise + (len(shape) == 1 and name.endswith("weight"))).astype(np.float32)


def make_miniature(family, folder):
    """Writes the model's folder. The tensors' names are spelled out apart from the loader's."""
    source, activation = MINIATURES[family]
    folder.mkdir(parents=True, exist_ok=True)
    repository = Repository(source)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(repository.find(name), folder / name)
    config = repository.read_json("config.json")
    dim, wide, layers, heads, pieces = 12, 20, 3, 3, config["vocab_size"]
    prefix = family.removeprefix("xlm-")
    tables = {"word": pieces, "position": config["max_position_embeddings"]}
    if family == "distilbert":
        config.update(dim=dim, hidden_dim=wide, n_layers=layers, n_heads=heads)
        config.update(activation=activation)
        stack, expand, contract = "transformer", "ffn.lin1", "ffn.lin2"
        square = [f"attention.{name}_lin" for name in ("q", "k", "v", "out")]
        norms = ["sa_layer_norm", "output_layer_norm"]
    else:
        config.update(hidden_size=dim, intermediate_size=wide, hidden_act=activation)
        config.update(num_hidden_layers=layers, num_attention_heads=heads)
        tables["token_type"] = config["type_vocab_size"]
        stack, expand, contract = "encoder", "intermediate.dense", "output.dense"
        square = [f"attention.self.{name}" for name in ("query", "key", "value")]
        square.append("attention.output.dense")
        norms = ["attention.output.LayerNorm", "output.LayerNorm"]
    transform, head_norm, output = {
        "bert": [f"cls.predictions{s}" for s in (".transform.dense", ".transform.LayerNorm", "")],
        "roberta": ["lm_head.dense", "lm_head.layer_norm", "lm_head"],
        "distilbert": ["vocab_transform", "vocab_layer_norm", "vocab_projector"],
    }[prefix]

    modules = {f"{prefix}.embeddings.LayerNorm": (dim,), transform: (dim, dim), head_norm: (dim,)}
    block = dict.fromkeys(square, (dim, dim)) | dict.fromkeys(norms, (dim,))
    block |= {expand: (wide, dim), contract: (dim, wide)}
    for layer in range(layers):
        modules |= {f"{prefix}.{stack}.layer.{layer}.{name}": s for name, s in block.items()}
    shapes = {f"{prefix}.embeddings.{k}_embeddings.weight": (n, dim) for k, n in tables.items()}
    shapes[f"{output}.bias"] = (pieces,)
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    tensors = {name: seeded_tensor(name, shape) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def run_pytorch(model, inputs):
    """For each input: ids, attention, hidden states, and masked-LM scores if there is a head."""
    import torch
    from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer

    has_head = "sentence-transformers" not in str(model)
    kind = AutoModelForMaskedLM if has_head else AutoModel
    network = kind.from_pretrained(model, attn_implementation="eager", dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(model)
    for text, pair in inputs:
        batch = tokenizer(text, pair, return_tensors="pt")
        if network.config.model_type == "distilbert":
            batch.pop("token_type_ids", None)
        with torch.no_grad():
            output = network(**batch, output_attentions=True, output_hidden_states=True)
        yield {
            "ids": batch["input_ids"][0].numpy(),
            "attention": torch.cat(output.attentions).numpy(),
            "hidden": torch.cat(output.hidden_states).numpy(),
        } | ({"scores": output.logits[0].numpy()} if has_head else {})


def run_ours(model, inputs):
    from bert_attn_jax import attend

    for text, pair in inputs:
        item = attend(text, pair, model=model, hidden_layers="all")
        head = model.encoder.head
        yield {
            "ids": np.array([model.tokenizer.backend.token_to_id(t) for t in item.tokens]),
            "attention": item.attention,
            "hidden": item.hidden,
        } | ({"scores": np.asarray(head(item.hidden[-1]))} if head else {})


def excerpt(arrays):
    """Little enough to commit: the last head of the first and last layers, and a few columns."""
    kept = {
        "ids": arrays["ids"],
        "attention": arrays["attention"][[0, -1], -1],
        "hidden": arrays["hidden"][[0, -1], :, :8],
    }
    return kept | ({"scores": arrays["scores"][:, 1000:1008]} if "scores" in arrays else {})


def assert_agree(ours, theirs):
    assert ours.keys() == theirs.keys()
    np.testing.assert_array_equal(ours["ids"], theirs["ids"])
    for name, tolerance in (("attention", 1e-4), ("hidden", 1e-3), ("scores", 1e-3)):
        if name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], atol=tolerance, rtol=0)
