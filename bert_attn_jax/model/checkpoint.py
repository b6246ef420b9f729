"""Weight files → arrays under their PyTorch names."""

import importlib.metadata
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.repository import ADAPTER, Repository, first_line, refuse_hub_adapter
from bert_attn_jax.model.tokenization.loading import tokenizer_files

_PYTORCH_NAME_OF_LEAF = {
    "gamma": "weight",
    "beta": "bias",
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
}
# Before this version, a file could get code past the weights_only reader.
_SAFE_PYTORCH = (2, 6)


def read_checkpoint(repository: Repository) -> dict[str, np.ndarray]:
    readers = {"model.safetensors": _read_safetensors, "flax_model.msgpack": _read_msgpack}
    if has_pytorch := _has_safe_pytorch():
        readers["pytorch_model.bin"] = _read_pytorch
    for name, read in readers.items():
        if paths := _files(repository, name):
            return {key: array for path in paths for key, array in read(path).items()}
    has_pickle = any(repository.folder.glob("pytorch_model*.bin"))
    if repository.unasked and not has_pickle:
        raise BertAttnError(
            f"the weights of {repository.name} are not in the Hugging Face cache, and"
            " HF_HUB_OFFLINE is set. Load it once without that"
        )
    if repository.find(ADAPTER):
        refuse_hub_adapter(repository.name)
    if has_pytorch or (repository.revision is None and not has_pickle):
        raise BertAttnError(
            f"{repository.name} has no weights: expected model.safetensors, flax_model.msgpack or"
            " pytorch_model.bin"
        )
    raise BertAttnError(
        f"found no model.safetensors or flax_model.msgpack for {repository.name}, and"
        ' pytorch_model.bin takes PyTorch to read: pip install "torch>=2.6". Or convert it where'
        f" that is installed, and pass --model=converted:\n{_conversion(repository)}"
    )


def _has_safe_pytorch() -> bool:
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return False
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= _SAFE_PYTORCH


def _conversion(repository: Repository) -> str:
    """A shell command. It keeps the model's own class, since another would add a random head.

    The tokenizer's files are copied, since transformers would save its own guesses with them.
    """
    kinds = repository.read_json("config.json").get("architectures")
    kind = str(kinds[0]) if isinstance(kinds, list) and kinds else ""
    code = (
        "import sys, shutil, transformers as t; m = sys.argv[1];"
        f" t.{kind if kind.isidentifier() else 'AutoModel'}.from_pretrained(m)"
        '.save_pretrained("converted"); [shutil.copyfile(t.utils.cached_file(m, f),'
        f' "converted/" + f) for f in "{" ".join(tokenizer_files(repository))}".split()]'
    )
    return shlex.join(["python", "-c", code, repository.name])


def with_pytorch_names(tree: Mapping[str, Any], prefix: str = "") -> dict[str, np.ndarray]:
    """Flattens a PyTorch state dict or a Hugging Face Flax parameter tree."""
    flat = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            flat.update(with_pytorch_names(value, f"{name}."))
            continue
        if hasattr(value, "detach"):
            value = value.detach().cpu().float()
        module, dot, leaf = name.rpartition(".")
        array = np.asarray(value).T if leaf == "kernel" else np.asarray(value)
        flat[module + dot + _PYTORCH_NAME_OF_LEAF.get(leaf, leaf)] = array
    return flat


def _files(repository: Repository, name: str) -> list[Path]:
    if whole := repository.find(name):
        return [whole]
    paths = []
    index = repository.read_json(f"{name}.index.json")
    for shard in sorted(set(index.get("weight_map", {}).values())):
        if (path := repository.find(shard)) is None:
            raise BertAttnError(f"{repository.name} lacks {shard}, which its index lists")
        paths.append(path)
    return paths


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        with safe_open(path, framework="np") as file:
            names = file.keys()
            return with_pytorch_names({name: file.get_tensor(name) for name in names})
    except (SafetensorError, TypeError, AttributeError) as error:
        raise _damaged(path, error) from None


def _read_msgpack(path: Path) -> dict[str, np.ndarray]:
    from flax.serialization import msgpack_restore

    try:
        tree = msgpack_restore(path.read_bytes())
        return with_pytorch_names(tree.get("params", tree))
    except (ValueError, TypeError, AttributeError) as error:
        raise _damaged(path, error) from None


def _read_pytorch(path: Path) -> dict[str, np.ndarray]:
    import torch

    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        return with_pytorch_names(state)
    except Exception as error:
        # PyTorch's own message advises turning weights_only off.
        raise BertAttnError(
            f"can't read {path} as plain tensors ({type(error).__name__}). It may be cut short or a"
            " Git LFS pointer, or hold Python objects, which are never loaded"
        ) from None


def _damaged(path: Path, error: Exception) -> BertAttnError:
    return BertAttnError(
        f"can't read {path} ({first_line(error)}). It may be cut short, or a Git LFS pointer"
    )
