"""LoRA adapters: against a merge on paper, and against peft itself."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file, save_file

from bert_attn_jax import BertAttnError, load_model
from tests.model import architectures
from tests.model.tiny import QUERY, ROSE, pieces_of, word_piece, write_adapter, write_model

# B·A of `write_adapter`. The base's weights are all 1.
CHANGE = np.array([[1, 0, 0, 0], [0, 2, 0, 0], [1, 2, 0, 0], [0, 0, 0, 0]])
A, B = np.ones((2, 4), "f"), np.ones((4, 2), "f")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("base"), {"tokenizer.json": word_piece()})


def query_of(model):
    return np.asarray(model.encoder.blocks[0].query.weight[...])


@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({}, 3),
        ({"use_rslora": True}, 6 / 2**0.5),
        ({"r": 5, "rank_pattern": {"key": 7, "self.query": 2}}, 3),
        ({"alpha_pattern": {"uery": 1, r"^bert.*\.0\..*": 10, "query": 2}}, 5),
        ({"lora_dropout": 0.5, "fan_in_fan_out": True, "a_later_variant": None}, 3),
    ],
)
def test_a_merge_on_paper(base, tmp_path, settings, scale):
    model = load_model(write_adapter(tmp_path, base, **settings))
    np.testing.assert_allclose(query_of(model), 1 + scale * CHANGE, rtol=1e-7)
    assert np.all(model.encoder.blocks[0].key.weight[...] == 1)
    assert (model.source, model.revision, model.base) == (str(tmp_path), None, str(base))
    assert model.tokenizer.fingerprint == load_model(base).tokenizer.fingerprint
    assert "base" not in model.randomized().provenance() | load_model(base).provenance()


def test_a_small_change_to_weights_in_16_bits_is_not_rounded_away(base, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_attn_jax.model.building._MOST_WIDENED", 0)
    path = shutil.copytree(base, tmp_path / "base") / "model.safetensors"
    save_file({key: x.astype(ml_dtypes.bfloat16) for key, x in load_file(path).items()}, path)
    model = load_model(write_adapter(tmp_path / "adapter", path.parent, lora_alpha=2**-11))
    np.testing.assert_array_equal(query_of(model), 1 + 2**-12 * CHANGE)
    assert model.encoder.blocks[0].key.weight.dtype == ml_dtypes.bfloat16


def test_an_adapters_own_pieces(base, tmp_path):
    tokenizer, words = word_piece(), np.zeros((41, 4), "f")
    tokenizer.add_tokens(["Rosie"])
    write_adapter(tmp_path, base, {"bert.embeddings.word_embeddings.weight": words})
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    model = load_model(tmp_path)
    assert pieces_of(model, "Rosie saw") == "Rosie saw" and model.config.vocabulary_size == 41
    assert not model.encoder.embeddings.words[...].any()
    word_piece().save(str(tmp_path / "tokenizer.json"))
    assert load_model(tmp_path).tokenizer.fingerprint == load_model(base).tokenizer.fingerprint
    assert pieces_of(tmp_path, ROSE) == ROSE


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type is 'IA3'"),
        *(
            ({key: [1]}, f"has {key}, which is not computed")
            for key in (
                *("layer_replication", "alora_invocation_tokens", "trainable_token_indices"),
                *("target_parameters", "use_qalora", "arrow_config", "a_later_variant"),
            )
        ),
        *(
            ({"init_lora_weights": start}, f"init_lora_weights is '{start}'")
            for start in ("pissa_niter_4", "olora", "loftq", "corda")
        ),
        ({"r": 3}, r"shapes .*\(2, 4\).* imply .*\(3, 4\)"),
        ({"r": "two"}, "r in adapter_config.json should be a size"),
        ({"use_dora": True}, "imply .*magnitude"),
        ({"lora_bias": True}, "imply .*bias"),
        ({"rank_pattern": {"(": 2}}, "faulty pattern"),
        ({"target_modules": ["key"]}, "doesn't target"),
        ({"target_modules": "query"}, "doesn't target"),
        ({"exclude_modules": ["self.query"]}, "doesn't target"),
        ({"layers_to_transform": 1}, "doesn't target"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/no/such/base"}, "needs its base.* base_model_name_or_path"),
    ],
)
def test_settings_that_are_refused_by_name(base, tmp_path, settings, message):
    with pytest.raises(BertAttnError, match=message):
        load_model(write_adapter(tmp_path, base, **settings))


def factors(module):
    return {f"{module}.lora_A.weight": A, f"{module}.lora_B.weight": B}


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({f"{QUERY}.lora_B.weight": None}, "imply"),
        (dict.fromkeys(factors(QUERY)) | {"classifier.weight": A}, "no LoRA factors"),
        ({f"{QUERY}.lora_A.weight": A.astype("i1")}, "is I8, not floating point"),
        ({f"{QUERY}.lora_magnitude_vector": B[:, 0].copy()}, "shapes .*magnitude"),
        ({f"{QUERY}.lora_E": A}, "lora_E, which has no place"),
        ({"my_own_head.weight": A}, "my_own_head.weight, which has no place"),
        ({"bert.embeddings.LayerNorm.weight": A}, "LayerNorm.weight has shape"),
        (factors(QUERY.replace("0", "1")), r"layer\.1\..*no place"),
        (factors(QUERY.replace("bert", "tower")), "tower.*no place"),
        (factors("bert.pooler.dense"), "pooler.*no place"),
    ],
)
def test_tensors_that_are_refused_by_name(base, tmp_path, tensors, message):
    with pytest.raises(BertAttnError, match=message):
        load_model(write_adapter(tmp_path, base, tensors))


def test_folders_that_are_refused(base, tmp_path):
    both = write_adapter(shutil.copytree(base, tmp_path / "both"), base)
    with pytest.raises(BertAttnError, match="both a whole model and an adapter"):
        load_model(both)
    first = write_adapter(tmp_path / "first", base)
    with pytest.raises(BertAttnError, match="has another adapter"):
        load_model(write_adapter(tmp_path / "second", first))
    (first / "adapter_model.safetensors").unlink()
    with pytest.raises(BertAttnError, match=r"has no adapter_model\.safetensors"):
        load_model(first)


def test_a_classifier_and_its_labels(base, tmp_path, caplog):
    head = {"classifier.weight": A, "classifier.bias": A[:, 0].copy()}
    assert load_model(write_adapter(tmp_path, base, head, task_type="SEQ_CLS")).classifier is None
    assert "without its classifier" in caplog.text
    head |= {"bert.pooler.dense.weight": B @ A, "bert.pooler.dense.bias": A[0]}
    assert load_model(write_adapter(tmp_path, base, head, task_type="TOKEN_CLS")).classifier is None
    write_adapter(tmp_path, base, head, task_type="SEQ_CLS")
    assert load_model(tmp_path).classifier.labels == ("LABEL_0", "LABEL_1")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "no", 1: "yes"}}))
    assert load_model(tmp_path).classifier.labels == ("no", "yes")


LINEAR = {"target_modules": "all-linear"}
TABLE = {"target_modules": ["embed_tokens", "q_proj"]}
COPIED = {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "norm"]}
TIED = {"ensure_weight_tying": True}
PATTERNS = {"rank_pattern": {"value": 5}, "alpha_pattern": {r"layer\.1\..*query": 1}}
# The base, the class that is trained, and the settings. Qwen3's head is tied to its words.
TRAINED = {
    **{name: (name, "language", LINEAR) for name in (*architectures.FAMILIES, "distilbert")},
    "patterns": ("bert", "language", PATTERNS | {"use_rslora": True}),
    "all biases": ("roberta", "language", {"bias": "all", "layers_to_transform": [0, 2]}),
    "own biases": ("bert", "language", {"bias": "lora_only", "lora_bias": True}),
    "dora": ("llama", "language", {"target_modules": ["embed_tokens", "k_proj"], "use_dora": True}),
    "dora of fused matrices": ("gpt2", "language", LINEAR | {"use_dora": True}),
    "table and head": ("llama", "language", {"target_modules": ["embed_tokens", "lm_head"]}),
    "renamed head": ("gpt_neox", "language", {"target_modules": r".*(embed_out|lm_head)"}),
    "tables": ("bert", "language", {"target_modules": ".*_embeddings"}),
    "table alone": ("qwen3", "language", TABLE),
    "table and tied head": ("qwen3", "language", TABLE | TIED),
    "head alone": ("qwen3", "language", {"target_modules": ["lm_head"]}),
    "copied table": ("qwen3", "language", COPIED),
    "copied table and tied head": ("qwen3", "language", COPIED | TIED),
    "more pieces": ("qwen3", "resized", {"target_modules": ["v_proj"]}),
    "more pieces in a table": ("qwen3", "resized", TABLE),
    "more masked pieces": ("bert", "resized", {}),
    "no prefix": ("bert", "bare", {}),
    **{
        f"{name} classifier": (name, "classifier", LINEAR | {"task_type": "SEQ_CLS"})
        for name in ("roberta", "distilbert", "modernbert", "gpt2", "llama")
    },
    "saved pooler": ("bert", "classifier", {"modules_to_save": ["pooler", "classifier"]}),
    **{
        start: ("bert", "language", {"init_lora_weights": start})
        for start in ("gaussian", "orthogonal", "nora")
    },
}


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", TRAINED)
def test_an_adapter_equals_the_model_that_peft_trained(case, tmp_path):
    peft = pytest.importorskip("peft")
    import torch
    from transformers import AutoModel

    name, task, settings = TRAINED[case]
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    architectures.write_architecture(name, base, architectures.pytorch_shapes(name, base))
    kind = AutoModel if task == "bare" else architectures.network_class(name, task)
    torch.manual_seed(0)
    labels = {"num_labels": 3} if task == "classifier" else {}
    network = kind.from_pretrained(str(base), attn_implementation="eager", **labels)
    if task == "resized":
        network.resize_token_embeddings(300, mean_resizing=False)
    tuned = peft.get_peft_model(network, peft.LoraConfig(r=2, lora_alpha=3, **settings)).eval()
    for parameter in tuned.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter) * parameter.requires_grad
    tuned.save_pretrained(adapter, safe_serialization=case != "own biases")

    model = load_model(adapter)
    assert (model.encoder.head is None) == (task in ("classifier", "bare"))
    # Where the head is tied, only the unmerged model shows what was trained.
    ids = torch.tensor([architectures.ids_of(name, base, architectures.TEXTS[1])])
    with torch.no_grad():
        output, words = tuned(ids, output_hidden_states=True), tuned.get_input_embeddings()(ids)
    np.testing.assert_allclose(np.array(model.encoder.embeddings.words[...])[ids], words, atol=1e-5)
    if head := model.classifier or model.encoder.head:
        scores = head(output.hidden_states[-1][0].numpy())
        np.testing.assert_allclose(scores, output.logits[0], atol=1e-4, rtol=0)
    merged = model.with_weights(tuned.merge_and_unload().state_dict())
    for ours, theirs in zip(*map(below_the_head, (model.encoder, merged.encoder)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6, rtol=0)


def below_the_head(encoder):
    state = nnx.to_flat_state(nnx.state(encoder))
    return [one[...] for path, one in state if path[0] != "head" and path[-1] != "words"]
