"""A setting that changes the arithmetic is refused, or else computed and part of the identity."""

import json

import numpy as np
import pytest

from bert_attn_jax import BertAttnError, load_model
from bert_attn_jax.model.families import deberta, mpnet, parse_config
from tests.model import architectures
from tests.model.architectures import config_of

# Stores and probes are refused when these change.
HASHES = {
    "modernbert": "1ed9e04f165f7e48",
    "deberta-v2": "47099aef7796e9a9",
    "mpnet": "d8d5d3036bcaf98a",
    "albert": "9ab3bf218a1d5a92",
    "electra": "82cbe1399cbd9584",
    "gpt2": "f9f7f929435fdddd",
    "llama": "6acbc36efb6805bf",
    "qwen2": "baa695226d96d863",
    "qwen3": "13cdc535f87bbce8",
    "gpt_neox": "92723cfdc794b82a",
}
SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = architectures.CONFIGS["llama"]["rope_scaling"]
# Those that no tensor's values show. Each gives another model than the rest of its list.
ARITHMETIC = {
    "modernbert": [
        *({"local_attention": 8}, {"global_attn_every_n_layers": 3}, {"local_rope_theta": 51}),
        *({"global_rope_theta": 9}, {"norm_eps": 0.1}, {"hidden_activation": "relu"}),
        *({"classifier_activation": "relu"}, {"layer_types": [SLIDING, FULL, FULL]}),
        *({"rope_scaling": YARN}, {"num_attention_heads": 2}),
    ],
    "deberta-v2": [
        *({"pos_att_type": "c2p"}, {"pos_att_type": "p2c"}, {"max_relative_positions": 65}),
        *({"position_buckets": -1, "max_relative_positions": 8}, {"layer_norm_eps": 0.1}),
        *({"hidden_act": "relu"}, {"conv_kernel_size": 3}),
        {"conv_kernel_size": 3, "conv_act": "gelu"},
    ],
    "mpnet": [{"hidden_act": "relu"}, {"layer_norm_eps": 0.1}],
    "albert": [{"hidden_act": "gelu"}, {"num_hidden_layers": 6}, {"layer_norm_eps": 0.1}],
    "electra": [{"hidden_act": "relu"}, {"layer_norm_eps": 0.1}, {"num_attention_heads": 2}],
    "distilbert": [{"activation": "relu"}, {"num_attention_heads": 2}],
    "gpt2": [
        *({"scale_attn_weights": False}, {"scale_attn_by_inverse_layer_idx": False}),
        *({"activation_function": "gelu"}, {"layer_norm_epsilon": 0.1}),
    ],
    "llama": [
        *({"rope_theta": 501}, {"rms_norm_eps": 0.1}, {"hidden_act": "gelu"}),
        {"num_attention_heads": 8, "num_key_value_heads": 4},
        *({"rope_scaling": scaling} for scaling in (None, {"type": "linear", "factor": 8}, YARN)),
        *({"rope_scaling": LLAMA3 | {key: 2}} for key in LLAMA3 if key != "rope_type"),
        *(
            {"rope_scaling": YARN | change}
            for change in (
                *({"beta_fast": 8}, {"beta_slow": 2}, {"attention_factor": 2}, {"factor": 2}),
                *({"truncate": False}, {"mscale": 2, "mscale_all_dim": 1}),
            )
        ),
    ],
    "qwen2": [{"sliding_window": 6}, {"max_window_layers": 2}, {"use_sliding_window": False}],
    "qwen3": [{"rope_parameters": {"rope_theta": 9}}, {"rms_norm_eps": 0.1}],
    "gpt_neox": [
        *({"rotary_pct": 0.25}, {"rotary_emb_base": 301}, {"use_parallel_residual": False}),
        *({"hidden_act": "relu"}, {"layer_norm_eps": 0.1}, {"rope_scaling": YARN}),
    ],
}
IDLE = {
    **dict.fromkeys(("attention_dropout", "hidden_dropout_prob", "attn_pdrop", "mlp_dropout"), 0.3),
    **{"initializer_range": 1, "use_cache": False, "dtype": "bfloat16", "pretraining_tp": 2},
    **{"reorder_and_upcast_attn": True, "transformers_version": "9", "_name_or_path": "other"},
}


def arithmetic(name, **more):
    return repr(parse_config(config_of(name, **more), "the model").arithmetic())


@pytest.mark.parametrize("family", architectures.FAMILIES)
def test_the_hash_stays_as_it_is(family, architecture):
    assert architecture(family).identity()["weights_sha256"][:16] == HASHES[family]


@pytest.mark.parametrize("family", ARITHMETIC)
def test_just_the_settings_of_the_arithmetic_are_hashed(family):
    hashed = [arithmetic(family, **change) for change in ({}, *ARITHMETIC[family])]
    assert len(set(hashed)) == len(hashed)
    assert arithmetic(family, **IDLE) == arithmetic(family)


def test_a_setting_reaches_the_identity(architecture, tmp_path):
    model = load_model(architectures.write_architecture("qwen2", tmp_path, sliding_window=6))
    assert model.identity()["weights_sha256"] != architecture("qwen2").identity()["weights_sha256"]


@pytest.mark.torch
@pytest.mark.parametrize("name", architectures.CONFIGS)
def test_saving_with_transformers_leaves_the_identity(name):
    from transformers import AutoConfig

    saved = AutoConfig.for_model(**config_of(name)).to_json_string()
    assert repr(parse_config(json.loads(saved), name).arithmetic()) == arithmetic(name)


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("modernbert", {"is_causal": True}, "is_causal"),
        ("modernbert", {"head_dim": 4}, "head_dim is 4"),
        ("modernbert", {"local_rope_theta": None}, "local_rope_theta is null"),
        ("modernbert", {"rope_parameters": YARN}, "rope_parameters have factor"),
        ("modernbert", {"rope_scaling": {"type": "linear", "factor": 2}}, "no rope_type"),
        ("modernbert", {"original_max_position_embeddings": 64}, "outside its rotary settings"),
        ("modernbert", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("modernbert", {"layer_types": ["chunked_attention"] * 3}, "chunked_attention"),
        ("modernbert", {"classifier_pooling": "max"}, "classifier_pooling is 'max'"),
        ("deberta-v2", {"model_type": "deberta"}, "model_type 'deberta'"),
        ("deberta-v2", {"pos_att_type": "c2p|p2p"}, "p2p"),
        ("deberta-v2", {"conv_kernel_size": 2}, "conv_kernel_size"),
        ("deberta-v2", {"attention_head_size": 4}, "attention_head_size is 4"),
        ("deberta-v2", {"position_buckets": 1}, "position_buckets"),
        ("mpnet", {"relative_attention_num_buckets": 16}, "relative_attention_num_buckets"),
        ("albert", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("electra", {"is_decoder": True}, "is_decoder"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"activation_function": "quick_gelu"}, "quick_gelu"),
        ("llama", {"rope_scaling": {"rope_type": "longrope"}}, "longrope"),
        ("llama", {"rope_scaling": {FULL: YARN}}, "differ by the type of layer"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"num_key_value_heads": 3}, "can't share 3"),
        ("qwen2", {"is_causal": False}, "is_causal"),
        ("qwen3", {"layer_types": [SLIDING] * 3}, "use_sliding_window"),
        ("qwen3", {"head_dim": 5}, "5 dimensions"),
        ("gpt_neox", {"rope_theta": 500}, "rope_theta is 500"),
        ("gpt_neox", {"partial_rotary_factor": 1}, "partial_rotary_factor is 1"),
        ("gpt_neox", {"rotary_pct": 50}, "more than a whole head"),
        ("gpt_neox", {"head_dim": 4}, "head_dim is 4"),
        ("gpt_neox", {"rope_parameters": {FULL: YARN}}, "differ by the type of layer"),
    ],
)
def test_what_is_not_computed_is_refused_by_name(family, change, message):
    with pytest.raises(BertAttnError, match=message):
        arithmetic(family, **change)


@pytest.mark.torch
def test_mpnets_buckets_equal_pytorchs_at_every_distance():
    import torch
    from transformers.models.mpnet.modeling_mpnet import MPNetEncoder

    offsets = np.arange(-8192, 8193)
    theirs = MPNetEncoder.relative_position_bucket(torch.tensor(offsets))
    np.testing.assert_array_equal(mpnet.buckets(offsets), theirs)


@pytest.mark.torch
@pytest.mark.parametrize("buckets", [32, 64, 128, 256, 512])
@pytest.mark.parametrize("longest", [512, 1024, 1280, 2048, 4096])
def test_debertas_buckets_equal_pytorchs_at_every_distance(buckets, longest):
    import torch
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    sizes = {"position_buckets": buckets, "max_relative_positions": longest}
    options = parse_config(config_of("deberta-v2", **sizes), "the model").options
    offsets = np.arange(-8192, 8193)
    theirs = make_log_bucket_position(torch.tensor(offsets), buckets, longest).long() + buckets
    np.testing.assert_array_equal(
        deberta.rows_of(offsets, options), theirs.clip(0, 2 * buckets - 1)
    )
