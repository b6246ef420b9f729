"""Weight files → tensors under their PyTorch names, each read only when it is asked for."""

import functools
import importlib.metadata
import re
import shlex
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.repository import Repository, first_line
from bert_attn_jax.model.tokenization.loading import tokenizer_files

_FORMATS = ("model.safetensors", "flax_model.msgpack", "pytorch_model.bin")
WHOLE_MODEL = (*_FORMATS, *(f"{name}.index.json" for name in _FORMATS))
# By the names that safetensors gives them.
_TYPES = {"BF16": ml_dtypes.bfloat16, "F16": "float16", "F32": "float32", "F64": "float64"}
_PYTORCH_NAME_OF_LEAF = {
    "gamma": "weight",
    "beta": "bias",
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
}
# Before this version, a file could get code past the weights_only reader.
_SAFE_PYTORCH = (2, 6)


@dataclass(frozen=True, eq=False)
class Unread:
    """A tensor that `np.asarray` reads, into memory of its own."""

    shape: tuple[int, ...]
    # Or the name of a type that holds no weights, such as an integer's or an 8-bit float's.
    dtype: np.dtype | str
    read: Callable[[], np.ndarray]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(), dtype)


Tensor = np.ndarray | Unread


def is_at_hand(repository: Repository) -> bool:
    """Whether its weights are in its folder or in the cache, or at least their index."""
    return any((repository.folder / name).is_file() for name in WHOLE_MODEL)


def read_checkpoint(repository: Repository) -> dict[str, Tensor]:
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


def read_adapter(repository: Repository) -> dict[str, Tensor]:
    if path := repository.find("adapter_model.safetensors"):
        return _read_safetensors(path)
    if not (path := repository.find("adapter_model.bin")):
        where = " in the Hugging Face cache, and HF_HUB_OFFLINE is set" * bool(repository.unasked)
        raise BertAttnError(
            f"{repository.name} has no adapter_model.safetensors or adapter_model.bin{where}"
        )
    if not _has_safe_pytorch():
        raise BertAttnError(f'{path} takes PyTorch to read: pip install "torch>=2.6"')
    return _read_pytorch(path)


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


def with_pytorch_names(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Tensor]:
    """Flattens a PyTorch state dict or a Hugging Face Flax parameter tree."""
    flat: dict[str, Tensor] = {}
    seen: dict[Any, Unread] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            flat.update(with_pytorch_names(value, f"{name}."))
            continue
        if hasattr(value, "detach"):
            # Tied weights stay one tensor.
            place = value.device, value.data_ptr(), value.dtype, value.shape, value.stride()
            value = seen.setdefault(place, _from_pytorch(value))
        module, dot, leaf = name.rpartition(".")
        tensor = value if isinstance(value, Unread) else np.asarray(value)
        tensor = np.asarray(tensor).T if leaf == "kernel" else tensor
        flat[module + dot + _PYTORCH_NAME_OF_LEAF.get(leaf, leaf)] = tensor
    return flat


def _from_pytorch(tensor: Any) -> Unread:
    import torch

    kind = str(tensor.dtype).removeprefix("torch.")

    def read() -> np.ndarray:
        # A copy, since the tensor may be a view of a file, or still in training.
        own = tensor.detach().to("cpu", copy=True)
        is_foreign = kind == "bfloat16"
        return own.view(torch.int16).numpy().view(kind) if is_foreign else own.numpy()

    holds_weights = tensor.is_floating_point() and tensor.element_size() > 1
    return Unread(tuple(tensor.shape), np.dtype(kind) if holds_weights else kind, read)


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


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    def version() -> tuple[int, int]:
        return path.stat().st_size, path.stat().st_mtime_ns

    def read(name: str) -> np.ndarray:
        # Opened anew each time, since all that was read from an open file stays in memory.
        try:
            with safe_open(path, framework="np") as file:
                tensor = file.get_tensor(name)
            if version() == first_version:
                return tensor
        except (SafetensorError, OSError, TypeError, AttributeError) as error:
            raise _damaged(path, error) from None
        raise BertAttnError(f"{path} changed while it was being read")

    def unread(name: str, header: Any) -> Unread:
        kind = header.get_dtype()
        dtype = np.dtype(_TYPES[kind]) if kind in _TYPES else kind
        return Unread(tuple(header.get_shape()), dtype, functools.partial(read, name))

    first_version = version()
    try:
        with safe_open(path, framework="np") as file:
            names = file.keys()
            return with_pytorch_names({name: unread(name, file.get_slice(name)) for name in names})
    except SafetensorError as error:
        raise _damaged(path, error) from None


def _read_msgpack(path: Path) -> dict[str, Tensor]:
    from flax.serialization import msgpack_restore

    try:
        tree = msgpack_restore(path.read_bytes())
        return with_pytorch_names(tree.get("params", tree))
    except (ValueError, TypeError, AttributeError) as error:
        raise _damaged(path, error) from None


def _read_pytorch(path: Path) -> dict[str, Tensor]:
    import torch

    try:
        # Files from before PyTorch 1.6 can't be mapped.
        mapped = zipfile.is_zipfile(path)
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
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
