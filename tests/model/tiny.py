"""Model folders with a vocabulary small enough to read, and the pieces that we give for them."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from bert_attn_jax import load_model
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.settings.common import TokenSettings

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PIECES = [*SPECIAL, "Rose", "rose", "saw", "a", ".", "[", "]", "/", "e1", "café", "cafe", "東京"]
PIECES += [*"東京rosew", "##京"]
VOCABULARY = "\n".join(PIECES) + "\n"
ROSE = "Rose saw a rose ."
QUERY = "bert.encoder.layer.0.attention.self.query"


def word_piece(normalizer=None):
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(PIECES)}))
    tokenizer.normalizer = normalizer or normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def write_model(folder, files, model_type="bert", pieces=40):
    """`files` has text, a dictionary or a tokenizer for each name."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"model_type": model_type, "vocab_size": pieces, "hidden_size": 4}
    config |= {"intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    for name, content in ({"config.json": config} | files).items():
        text = content.to_str() if isinstance(content, Tokenizer) else content
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text), "utf-8")

    tables = {"word": pieces, "position": 512, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, 4) for name, rows in tables.items()}
    dense = [f"attention.self.{name}" for name in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    modules = {f"encoder.layer.0.{name}": (4, 4) for name in dense}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        modules[f"{name}.LayerNorm"] = (4,)
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": (4,)}
    tensors = {name: np.ones(shape, "f") for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    return folder


def write_adapter(folder, base, tensors=None, **settings):
    """A LoRA for `write_model`'s queries. A tensor that is given as None is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    usual = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": 2, "lora_alpha": 6}
    usual["target_modules"] = ["query"]
    (folder / "adapter_config.json").write_text(json.dumps(usual | settings))
    factors = {
        f"{QUERY}.lora_A.weight": np.array([[1, 0, 0, 0], [0, 2, 0, 0]], "f"),
        f"{QUERY}.lora_B.weight": np.array([[1, 0], [0, 1], [1, 1], [0, 0]], "f"),
    } | (tensors or {})
    named = {f"base_model.model.{key}": one for key, one in factors.items() if one is not None}
    save_file(named, folder / "adapter_model.safetensors")
    return folder


def pieces_of(source, text, **settings):
    """Between spaces, without the outer special tokens."""
    model = load_model(source)
    [encoded] = Aligner(model, TokenSettings(**settings)).encode([Sentence(text=text)])
    return " ".join(model.tokenizer.pieces(encoded.ids[1:-1]))
