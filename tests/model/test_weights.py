"""Weights in 16 bits, in PyTorch's files, and too large for the memory."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import ml_dtypes
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file, save_file

from bert_attn_jax import BertAttnError, load_model
from bert_attn_jax.engine.forward import Programs
from bert_attn_jax.model import building, checkpoint, memory
from bert_attn_jax.model.layers import Matrix
from bert_attn_jax.model.repository import Repository
from tests.model import architectures


def in_16_bits(family, folder, dtype=ml_dtypes.bfloat16):
    path = architectures.write_architecture(family, folder) / "model.safetensors"
    save_file({key: tensor.astype(dtype) for key, tensor in load_file(path).items()}, path)
    return folder


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(building, "_MOST_WIDENED", 0)


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        ("qwen3", ml_dtypes.bfloat16),
        *(
            pytest.param(family, np.float16, marks=pytest.mark.slow)
            for family in ("gpt2", "deberta-v2")
        ),
    ],
)
def test_large_weights_stay_in_16_bits_and_give_the_same(all_are_large, tmp_path, family, dtype):
    narrow, wide = load_model(in_16_bits(family, tmp_path, dtype)), load_model(tmp_path, widen=True)
    for path, one in nnx.to_flat_state(nnx.state(narrow.encoder, nnx.Param)):
        assert one.dtype == (dtype if isinstance(one, Matrix) or "words" in path else np.float32)
    assert {one.dtype for one in jax.tree.leaves(nnx.state(wide.encoder, nnx.Param))} == {
        np.dtype("f")
    }
    assert narrow.identity() == wide.identity()
    for ours, expected in zip(*map(architectures.run_ours, (narrow, wide)), strict=True):
        for name in ours:
            np.testing.assert_array_equal(ours[name], expected[name])
    programs = Programs(jax.local_devices()[:1], "float32", "cpu")
    _, placed = programs._weights(narrow.encoder.blocks[1], exact=False)
    assert {one.dtype for one in placed if one.shape == (20, narrow.config.dim)} == {
        np.dtype(dtype)
    }


PEAK = """
import re, sys, jax
from bert_attn_jax import load_model
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
jax.numpy.ones(1)
before = peak()
load_model(sys.argv[1])
print(peak() - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loading_takes_little_more_than_the_weights(tmp_path):
    path = architectures.write_architecture("llama", tmp_path) / "model.safetensors"
    sizes = {32: 2048, 16: 1024, 20: 12288}
    tensors = {
        key: np.ones([sizes.get(size, size) for size in tensor.shape], ml_dtypes.bfloat16)
        for key, tensor in load_file(path).items()
    }
    save_file(tensors, path)
    config = architectures.config_of("llama", hidden_size=2048, intermediate_size=12288)
    (tmp_path / "config.json").write_text(json.dumps(config))
    # So that the tokenizer is in the cache, and transformers is not imported.
    assert load_model(tmp_path).encoder.embeddings.words.dtype == ml_dtypes.bfloat16
    command, on_cpu = [sys.executable, "-c", PEAK, tmp_path], os.environ | {"JAX_PLATFORMS": "cpu"}
    assert int(subprocess.check_output(command, env=on_cpu)) < 1.4 * path.stat().st_size
    path.unlink()


def test_a_file_that_is_replaced_while_it_is_read(tmp_path):
    tensors = checkpoint.read_checkpoint(Repository(str(in_16_bits("gpt2", tmp_path))))
    architectures.write_architecture("gpt2", tmp_path)
    with pytest.raises(BertAttnError, match="changed while it was being read"):
        np.asarray(tensors["transformer.wte.weight"])


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.float8_e4m3fn])
def test_quantized_tensors_are_refused(tmp_path, architecture, dtype):
    with pytest.raises(BertAttnError, match=r"wte\.weight is .*8.*, not floating point"):
        load_model(in_16_bits("gpt2", tmp_path, dtype))
    with pytest.raises(BertAttnError, match=r"wte\.weight is .*8.*, not floating point"):
        architecture("gpt2").with_weights({"wte.weight": np.ones((289, 24), dtype)})


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/step/memory.limit_in_bytes"),
        # A container sees its own group as the root.
        ("4:memory:/outside/of/it", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_jobs_limit_counts(all_are_large, tmp_path, monkeypatch, line, file):
    def allow(count):
        (tmp_path / file).write_text(f"{count + 5 * 1024}\n")

    folder = in_16_bits("llama", tmp_path / "model")
    count = sum(tensor.size for tensor in load_file(folder / "model.safetensors").values())
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text(f"5:cpu:/other\n{line}\n")
    (tmp_path / "status").write_text("RssAnon:\t       5 kB\n")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    allow(3 * count)
    load_model(folder)
    monkeypatch.setattr(checkpoint.Unread, "__array__", pytest.fail)
    # The second is more than config.json alone tells, and less than the tensors take.
    for room, widen in ((3 * count, True), (2 * count, False)):
        allow(room)
        with pytest.raises(BertAttnError, match=r"too large.* this job's memory limit has room"):
            load_model(folder, widen=widen)


def test_an_accelerators_free_memory_counts(monkeypatch):
    stats = {"bytes_limit": 12 * 10**9, "bytes_in_use": 10**9}
    card = SimpleNamespace(platform="gpu", device_kind="T4", memory_stats=lambda: stats)
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    memory.require_room(11 * 10**9, "a model")
    with pytest.raises(BertAttnError, match=r"at least 14\.00 GB.* T4 has room for 11\.00 GB"):
        memory.require_room(14 * 10**9, "a model")


@pytest.mark.torch
@pytest.mark.parametrize("family", architectures.FAMILIES)
@pytest.mark.parametrize("form", ["whole", "shards", "before 1.6"])
def test_pytorchs_files_give_the_same_model(all_are_large, tmp_path, family, form):
    import torch

    dtype = {"whole": "bfloat16", "shards": "float16", "before 1.6": "float32"}[form]
    expected = load_model(in_16_bits(family, tmp_path, dtype))
    network = architectures.network_class(family).from_pretrained(tmp_path, dtype=dtype)
    (tmp_path / "model.safetensors").unlink()
    # With tied tensors under both names, and with the buffers that older versions saved.
    state = network.state_dict() | dict(network.named_buffers())
    state = {key: one for key, one in state.items() if not key.endswith("original_inv_freq")}
    masks = {"gpt2": "transformer.h.0.attn.bias", "gpt_neox": "gpt_neox.layers.0.attention.bias"}
    state |= {masks[family]: torch.ones(1, 1, 4, 4, dtype=torch.bool)} if family in masks else {}
    files = dict.fromkeys(state, "pytorch_model.bin")
    if form == "shards":
        files = {key: f"pytorch_model-{at % 2}.bin" for at, key in enumerate(state)}
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    for file in set(files.values()):
        part = {key: state[key] for key in state if files[key] == file}
        torch.save(part, tmp_path / file, _use_new_zipfile_serialization=form != "before 1.6")

    model = load_model(tmp_path)
    # A model must not be a view of its file, which training may go on to overwrite.
    for file in set(files.values()):
        with (tmp_path / file).open("r+b") as opened:
            opened.write(bytes((tmp_path / file).stat().st_size))
    assert model.identity() == model.with_weights(state).identity() == expected.identity()
    words = model.encoder.embeddings.words.get_value()
    assert words.dtype == dtype
    if model.config.tied_output and form != "shards":
        assert model.encoder.head.decoder.weight.get_value() is words


@pytest.mark.torch
def test_pytorchs_integers_are_not_taken_for_weights(architecture):
    import torch

    with pytest.raises(BertAttnError, match=r"wte\.weight is int8"):
        architecture("gpt2").with_weights({"wte.weight": torch.ones(289, 24, dtype=torch.int8)})
