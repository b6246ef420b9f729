import importlib.metadata
import json
import shlex
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from flax.serialization import msgpack_serialize
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file, save_file

from bert_attn_jax import BertAttnError, attend, load_model
from bert_attn_jax.model.repository import Repository

QUERY = "bert.encoder.layer.1.attention.self.query.weight"


@pytest.fixture
def original(miniature):
    return miniature("bert")


@pytest.fixture
def folder(original, tmp_path):
    return Path(shutil.copytree(original.name, tmp_path / "model"))


def take_tensors(folder):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    return tensors


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_sharded_safetensors(original, folder):
    tensors = take_tensors(folder)
    files = {name: f"model-0000{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in files if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert load_model(folder).identity() == original.identity()
    (folder / "model-00001.safetensors").unlink()
    with pytest.raises(BertAttnError, match=r"lacks model-00001\.safetensors"):
        load_model(folder)


def test_flax_msgpack(original, folder):
    flat = {}
    for name, array in take_tensors(folder).items():
        module, leaf = name.rsplit(".", 1)
        if leaf == "weight":
            is_table = module.endswith("_embeddings")
            leaf = "scale" if array.ndim == 1 else "embedding" if is_table else "kernel"
        flat[(*module.split("."), leaf)] = array.T if leaf == "kernel" else array
    (folder / "flax_model.msgpack").write_bytes(msgpack_serialize(unflatten_dict(flat)))
    assert load_model(folder).identity() == original.identity()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_weights(original, folder, dtype):
    tensors = {name: array.astype(dtype) for name, array in take_tensors(folder).items()}
    save_file(tensors, folder / "model.safetensors")
    model = load_model(folder)
    weight = model.encoder.blocks[1].query.weight[...]
    assert weight.dtype == np.float32
    np.testing.assert_array_equal(weight, tensors[QUERY].astype(np.float32))
    assert model.identity() != original.identity()


@pytest.mark.parametrize("prefix", ["bert.", "", "module.bert."])
def test_a_fine_tuned_folder_has_no_masked_lm_head(folder, prefix):
    tensors = take_tensors(folder)
    kept = {prefix + k[5:]: v for k, v in tensors.items() if k.startswith("bert.")}
    save_file(kept | {"classifier.weight": np.ones((2, 12), "f")}, folder / "model.safetensors")
    model = load_model(folder)
    assert model.encoder.head is None
    np.testing.assert_array_equal(model.encoder.blocks[1].query.weight[...], tensors[QUERY])


@pytest.mark.parametrize("kept", ["vocab.txt", "tokenizer.json"])
def test_a_cased_vocabulary_alone_stays_cased(folder, kept):
    for name in {"tokenizer.json", "tokenizer_config.json"} - {kept}:
        (folder / name).unlink()
    shutil.copyfile(Repository("google-bert/bert-base-cased").find(kept), folder / kept)
    assert load_model(folder).tokenizer.backend.encode("The cat").tokens[1] == "The"


def test_an_uncased_vocabulary_alone_lower_cases(small_model):
    assert small_model.tokenizer.backend.encode("The cat").tokens[1] == "the"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, "model_type 't5'"),
        ({"model_type": None}, 'add "model_type": "bert"'),
        ({"position_embedding_type": "relative_key"}, "'relative_key'"),
        ({"is_decoder": True}, "is a decoder"),
        ({"pruned_heads": {"0": [1]}}, "pruned heads"),
        ({"auto_map": {"AutoModel": "mine.Model"}}, "own code, which is never run"),
        ({"hidden_act": "mish"}, "'mish'"),
        ({"intermediate_size": 21}, r"has shape \(20, 12\), but config.json implies \(21, 12\)"),
        ({"num_hidden_layers": 4}, "lacks the tensor bert.encoder.layer.3"),
        ({"num_attention_heads": "many"}, "num_attention_heads"),
    ],
)
def test_what_we_cannot_compute_is_refused_by_name(folder, changes, message):
    change_config(folder, **changes)
    with pytest.raises(BertAttnError, match=message):
        load_model(folder)


def test_missing_and_unknown_tensors_are_refused_by_name(folder):
    tensors, path = take_tensors(folder), folder / "model.safetensors"
    save_file({name: array for name, array in tensors.items() if name != QUERY}, path)
    with pytest.raises(BertAttnError, match=f"lacks the tensor {QUERY}"):
        load_model(folder)
    extra = "bert.encoder.layer.0.attention.self.distance_embedding.weight"
    save_file(tensors | {extra: np.ones(2, "f")}, path)
    with pytest.raises(BertAttnError, match=extra):
        load_model(folder)


def have_pytorch(monkeypatch, version):
    real = importlib.metadata.version

    def installed(name):
        if name == "torch" and version is None:
            raise importlib.metadata.PackageNotFoundError(name)
        return version if name == "torch" else real(name)

    monkeypatch.setattr("importlib.metadata.version", installed)


def follow_advice(folder, monkeypatch):
    with pytest.raises(BertAttnError) as refusal:
        load_model(folder)
    _, _, code, *arguments = shlex.split(str(refusal.value).splitlines()[-1])
    monkeypatch.undo()
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr("sys.argv", ["-c", *arguments])
    exec(code, {})


@pytest.mark.parametrize("version", [None, "2.5.1+cpu"])
def test_a_pickle_is_not_opened_without_a_safe_reader(folder, monkeypatch, version):
    take_tensors(folder)
    (folder / "pytorch_model.bin").write_bytes(b"cos\nabort\n(tR.")
    have_pytorch(monkeypatch, version)
    with pytest.raises(BertAttnError, match=r'(?s)pip install "torch>=2\.6".*save_pretrained'):
        load_model(folder)


@pytest.mark.torch
def test_a_pickle_of_more_than_tensors_is_refused(folder):
    import torch

    take_tensors(folder)
    torch.save({"where": folder}, folder / "pytorch_model.bin")
    with pytest.raises(BertAttnError, match="Python objects, which are never loaded"):
        load_model(folder)


@pytest.mark.torch
@pytest.mark.parametrize("converts", [False, True])
def test_a_cased_pickle_keeps_its_weights_and_case_and_gains_no_head(folder, monkeypatch, converts):
    import torch

    tensors = {name: array for name, array in take_tensors(folder).items() if "cls." not in name}
    change_config(folder, architectures=["BertForSequenceClassification"])
    torch.save({k: torch.tensor(v) for k, v in tensors.items()}, folder / "pytorch_model.bin")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    shutil.copy(Repository("google-bert/bert-base-cased").find("vocab.txt"), folder)
    if converts:
        have_pytorch(monkeypatch, None)
        follow_advice(folder, monkeypatch)
    model = load_model("converted" if converts else folder)
    assert model.tokenizer.backend.encode("Rose saw a rose").tokens[1::3] == ["Rose", "rose"]
    assert model.encoder.head is None
    np.testing.assert_array_equal(model.encoder.blocks[1].query.weight[...], tensors[QUERY])


@pytest.mark.parametrize("name", ["model.safetensors", "flax_model.msgpack"])
def test_a_damaged_weight_file(folder, name):
    take_tensors(folder)
    (folder / name).write_text("version 1\noid sha256:0\n")
    with pytest.raises(BertAttnError, match=f"can't read .*{name}"):
        load_model(folder)


def test_a_folder_without_a_tokenizer(folder):
    (folder / "tokenizer.json").unlink()
    with pytest.raises(BertAttnError, match="has no tokenizer"):
        load_model(folder)


def test_a_tensorflow_checkpoint_is_told_its_twin(tmp_path):
    shape = {"num_hidden_layers": 12, "hidden_size": 768, "num_attention_heads": 12}
    (tmp_path / "bert_config.json").write_text(json.dumps(shape | {"vocab_size": 28996}))
    with pytest.raises(BertAttnError, match=r"TensorFlow.*google-bert/bert-base-cased"):
        load_model(tmp_path)


def test_a_missing_folder(tmp_path):
    with pytest.raises(BertAttnError, match="no such folder"):
        load_model(tmp_path / "absent")


@pytest.mark.torch
@pytest.mark.parametrize(
    "name",
    [
        "dslim/bert-base-NER",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ],
)
def test_a_published_fine_tuned_model_equals_pytorch(name):
    import torch
    from transformers import AutoModel, AutoTokenizer

    model, texts = load_model(name), ("Zoë's cat saw Oslo.", "Nobody did.")
    assert model.encoder.head is None
    ours = attend(*texts, model=model)
    batch = AutoTokenizer.from_pretrained(name)(*texts, return_tensors="pt")
    assert ours.tokens == batch.tokens()
    if model.config.family == "distilbert":
        batch.pop("token_type_ids", None)
    with torch.no_grad():
        network = AutoModel.from_pretrained(name, attn_implementation="eager")
        theirs = torch.cat(network(**batch, output_attentions=True).attentions).numpy()
    np.testing.assert_allclose(ours.attention, theirs, atol=1e-4, rtol=0)


def test_random_weights_keep_only_what_is_asked(original):
    kept, fresh = original.randomized(1, keep_embeddings=True), original.randomized(1)
    words = original.encoder.embeddings.words[...]
    np.testing.assert_array_equal(kept.encoder.embeddings.words[...], words)
    assert np.std(fresh.encoder.embeddings.words[...]) == pytest.approx(0.02, rel=0.02)
    assert np.all(kept.encoder.blocks[0].output_norm.weight[...] == 1)
    assert (
        fresh.identity() == original.randomized(1).identity() != original.randomized(2).identity()
    )


def test_the_identity_follows_an_update_in_place(original):
    model = original.randomized()
    before = model.identity()
    model.encoder.blocks[0].key.bias[...] += 1
    assert model.identity() != before
