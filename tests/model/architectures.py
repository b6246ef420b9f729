"""Tiny seeded models of every family, with unusual settings, which need no download.

Their tensors' names and shapes are transformers' own. make_pytorch_answers.py saves them with
PyTorch's results, so the default tests can write the same checkpoints without it.
"""

import copy
import json
import string
from pathlib import Path

import jax
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tests.model.families import seeded_tensor

ANSWERS = Path(__file__).with_name("architecture_answers.npz")
REAL = (
    "answerdotai/ModernBERT-base",
    "sentence-transformers/all-mpnet-base-v2",
    "albert/albert-base-v2",
    "openai-community/gpt2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)

_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_MERGES = [("Ġ", letter) for letter in string.ascii_lowercase] + [("h", "e"), ("Ġt", "he")]
PIECES = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, _MERGES)]
# The last has about 200 pieces, so it is longer than any window, and than the buckets reach.
TEXTS = (
    "a b",
    "Zoë's unflappable cat saw the dog in 東京, and left at 5.",
    " ".join(["Although the committee had met twice, nobody recalled why."] * 4),
)

_USUAL = {
    **{"vocab_size": len(PIECES), "hidden_size": 24, "intermediate_size": 20},
    **{"num_hidden_layers": 3, "num_attention_heads": 3, "max_position_embeddings": 256},
    **{"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2},
}
_GROUPED = {"num_attention_heads": 4, "num_key_value_heads": 2, "hidden_size": 32}
_V3 = {
    **{"relative_attention": True, "position_biased_input": False, "share_att_key": True},
    **{"pos_att_type": "p2c|c2p", "position_buckets": 8, "norm_rel_ebd": "layer_norm"},
    **{"max_relative_positions": 64, "pooler_hidden_size": 24},
}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_TRAINED = {"original_max_position_embeddings": 64}
# By family, then further settings of it. Each is laid over the usual ones.
CONFIGS = {
    "modernbert": {"local_attention": 6, "global_attn_every_n_layers": 2, "local_rope_theta": 50.0},
    "deberta-v2": _V3,
    "mpnet": {"max_position_embeddings": 258},
    "albert": {"embedding_size": 8, "num_hidden_layers": 4, "num_hidden_groups": 2},
    "electra": {"embedding_size": 8},
    "gpt2": {"n_inner": 20, "scale_attn_by_inverse_layer_idx": True},
    "llama": _GROUPED | {"rope_theta": 500.0, "rope_scaling": _LLAMA3 | _TRAINED},
    "qwen2": _GROUPED | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": _GROUPED | {"head_dim": 6, "num_key_value_heads": 1, "tie_word_embeddings": True},
    "gpt_neox": {"rotary_pct": 0.5, "rotary_emb_base": 300},
    "modernbert with biases": {
        **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True),
        **{"decoder_bias": False, "hidden_activation": "silu", "classifier_activation": "relu"},
        **{"classifier_pooling": "mean", "tie_word_embeddings": False, "norm_eps": 0.1},
    },
    "modernbert with listed layers": {
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "local_attention": 3,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 90.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        },
    },
    "deberta-v2 with a convolution": _V3
    | {"conv_kernel_size": 3, "conv_act": "gelu", "conv_groups": 2, "position_buckets": 32},
    "deberta-v2 without buckets": _V3
    | {"position_buckets": -1, "max_relative_positions": 5, "share_att_key": False}
    | {"norm_rel_ebd": "none", "position_biased_input": True, "type_vocab_size": 2},
    "deberta-v2 with one term": _V3 | {"pos_att_type": ["p2c"], "embedding_size": 8},
    "deberta-v2 with the later head": _V3 | {"legacy": False, "max_relative_positions": -1},
    "deberta-v2 with absolute positions": {"pooler_hidden_size": 24, "pooler_hidden_act": "tanh"},
    "mpnet with spare buckets": {"relative_attention_num_buckets": 40, "hidden_act": "relu"},
    "albert with deep groups": {"embedding_size": 24, "inner_group_num": 2, "num_hidden_groups": 2},
    "electra with wide embeddings": {"embedding_size": 24, "hidden_act": "relu"},
    "gpt2 without scaling": {"scale_attn_weights": False, "activation_function": "relu"}
    | {"tie_word_embeddings": False, "layer_norm_epsilon": 0.1},
    "llama with biases": {"attention_bias": True, "mlp_bias": True, "head_dim": 10}
    | {"rope_scaling": {"type": "linear", "factor": 4.0}, "rms_norm_eps": 0.1},
    "llama with dynamic positions": {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
    "qwen2 with yarn": {"rope_scaling": {"type": "yarn", "factor": 4.0} | _TRAINED}
    | {"num_key_value_heads": 3, "sliding_window": 5, "rope_theta": 100.0},
    "qwen3 with a window": _GROUPED
    | {"use_sliding_window": True, "sliding_window": 1, "attention_bias": True, "head_dim": 16}
    | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    "gpt_neox in sequence": {"use_parallel_residual": False, "rotary_pct": 1.0}
    | {"attention_bias": False, "hidden_act": "gelu_fast"},
    "bert": {},
    "roberta": {},
    "distilbert": {"dim": 24, "hidden_dim": 20, "n_layers": 3, "n_heads": 3},
}
DECODERS = ("gpt2", "llama", "qwen2", "qwen3", "gpt_neox")
FAMILIES = ("modernbert", "deberta-v2", "mpnet", "albert", "electra", *DECODERS)


def config_of(name, **more):
    # transformers writes into the objects that it is given.
    return copy.deepcopy({"model_type": name.split()[0]} | _USUAL | CONFIGS[name] | more)


def write_architecture(name, folder, shapes=None, **more):
    """A model's folder. By default it has a language-model head, and a vocabulary of bytes."""
    if shapes is None:
        with np.load(ANSWERS) as answers:
            shapes = json.loads(str(answers[f"{name} shapes"]))
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {key: seeded_tensor(key, shape) for key, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config_of(name, **more)))

    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(PIECES)}, _MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    roles = {"bos_token": "<s>", "eos_token": "</s>"}
    if name.split()[0] not in DECODERS:
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        roles |= {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>"}
        roles |= {"unk_token": "<unk>", "mask_token": "<mask>"}
    tokenizer.save(str(folder / "tokenizer.json"))
    described = roles | {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(described))
    return folder


def network_class(name, task="language"):
    import transformers

    if task == "classifier":
        return transformers.AutoModelForSequenceClassification
    is_decoder = name.split()[0] in DECODERS
    return transformers.AutoModelForCausalLM if is_decoder else transformers.AutoModelForMaskedLM


def pytorch_shapes(name, folder, task="language", **more):
    """Of the tensors that transformers saves for this config."""
    import transformers
    from safetensors.numpy import load_file

    config = transformers.AutoConfig.for_model(**config_of(name, **more))
    network_class(name, task).from_config(config).save_pretrained(folder)
    return {key: array.shape for key, array in load_file(folder / "model.safetensors").items()}


def ids_of(name, folder, text):
    """From the tokenizer's library. A decoder's input gets the beginning-of-text token."""
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    return [0] * (name.split()[0] in DECODERS) + ids


def run_pytorch(name, folder, task="language"):
    """For each text: ids, attention, hidden states and scores."""
    import torch

    network, missing = network_class(name, task).from_pretrained(
        folder, attn_implementation="eager", dtype=torch.float32, output_loading_info=True
    )
    assert not missing["missing_keys"]
    for text in TEXTS:
        ids = ids_of(name, folder, text)
        with torch.no_grad():
            output = network(torch.tensor([ids]), output_attentions=True, output_hidden_states=True)
        yield {
            "ids": np.array(ids),
            "attention": torch.cat(output.attentions).numpy(),
            "hidden": torch.cat(output.hidden_states).numpy(),
            "scores": output.logits[0].numpy(),
        }


def run_ours(model, task="language"):
    """The texts share one batch, so that each must keep to itself."""
    from bert_attn_jax.corpora.sentence import Sentence
    from bert_attn_jax.engine.engine import Engine
    from bert_attn_jax.engine.extraction import Extraction
    from bert_attn_jax.engine.reducer import Needs
    from bert_attn_jax.model.tokenization.alignment import Aligner
    from bert_attn_jax.settings.common import ModelSettings

    config, settings = model.config, ModelSettings()
    sequences = Aligner(model, settings).encode([Sentence(text=text) for text in TEXTS])
    layers, heads = (tuple(range(1, 1 + count)) for count in (config.layers, config.heads))
    reducer = Extraction(Needs(layers, heads, (0, *layers)), "token", "mean", "float32")
    head, found = model.classifier if task == "classifier" else model.encoder.head, {}
    engine = Engine(model, settings, jax.local_devices()[:1])
    for ordered, (outputs,) in engine.run(sequences, [reducer]):
        for one, maps, hidden in zip(ordered, outputs["attention"], outputs["hidden"], strict=True):
            arrays = {
                "ids": np.array(one.ids),
                "attention": np.array(maps),
                "hidden": np.array(hidden),
            }
            found[one.index] = arrays | {"scores": np.asarray(head(hidden[-1]))}
    return [found[index] for index in sorted(found)]


def excerpt(arrays):
    """Little enough to commit: a few rows of the last layer, which all else leads up to."""
    rows = np.linspace(0, len(arrays["ids"]) - 1, 3).astype(int)
    return {
        "ids": arrays["ids"],
        "attention": arrays["attention"][-1, -1, rows],
        "hidden": arrays["hidden"][-1, rows],
        "scores": arrays["scores"][rows, :8],
    }
