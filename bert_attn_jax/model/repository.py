"""A model's files, from a folder or from the Hugging Face hub, and what to do if it is no model."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from bert_attn_jax.errors import BertAttnError

# Google's original archives, by the name of the folder that they unpack to.
_HUB_TWINS = {
    "uncased_L-12_H-768_A-12": "google-bert/bert-base-uncased",
    "cased_L-12_H-768_A-12": "google-bert/bert-base-cased",
    "uncased_L-24_H-1024_A-16": "google-bert/bert-large-uncased",
    "cased_L-24_H-1024_A-16": "google-bert/bert-large-cased",
    "wwm_uncased_L-24_H-1024_A-16": "google-bert/bert-large-uncased-whole-word-masking",
    "wwm_cased_L-24_H-1024_A-16": "google-bert/bert-large-cased-whole-word-masking",
    "multi_cased_L-12_H-768_A-12": "google-bert/bert-base-multilingual-cased",
    "multilingual_L-12_H-768_A-12": "google-bert/bert-base-multilingual-uncased",
    "chinese_L-12_H-768_A-12": "google-bert/bert-base-chinese",
}
_CASING_BY_VOCABULARY_SIZE = {
    30522: "uncased",
    28996: "cased",
    119547: "multi_cased",
    105879: "multilingual",
    21128: "chinese",
}
ADAPTER = "adapter_config.json"
# What tells a model, and what tells an adapter.
_CONFIGS = ("config.json", ADAPTER)


def with_revision(name: str, revision: str | None) -> str:
    """As `Repository` reads it."""
    return f"{name}@{revision}" if revision else name


class Repository:
    """`name` is a folder, a hub name, or a hub name with `@revision`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.revision: str | None = None
        # Files that were taken to be absent because HF_HUB_OFFLINE forbade asking for them.
        self.unasked: set[str] = set()
        self.folder = Path(name).expanduser()
        if self.folder.is_dir():
            _refuse_tensorflow(self.folder)
            if not any((self.folder / file).is_file() for file in _CONFIGS):
                raise BertAttnError(f"{name} is not a model's folder: it has no config.json")
        elif self.folder.exists():
            raise BertAttnError(f"--model takes a folder or a hub name, but {name} is a file")
        else:
            self.name, _, revision = name.partition("@")
            self.folder = _download_config(self.name, revision or None).parent
            # Every other file comes from this commit, whatever is pushed meanwhile.
            self.revision = self.folder.name

    def find(self, file: str) -> Path | None:
        """The file's local path, after a download if need be; None if there is no such file.

        Only the hub's 404 says that there is none. Any other failure is an error.
        """
        if Path(file).name != file:
            raise BertAttnError(f"{self.name} refers to {file!r}, which is outside its folder")
        if (self.folder / file).is_file():
            return self.folder / file
        if self.revision is None:
            return None
        from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

        # The hub's client remembers the hub's own 404s, but not a mirror's.
        absence = self.folder.parent.parent / ".bert_attn_absent" / self.revision / file
        if absence.exists() or try_to_load_from_cache(self.name, file, revision=self.revision):
            return None
        if constants.HF_HUB_OFFLINE:
            self.unasked.add(file)
            return None
        try:
            return Path(hf_hub_download(self.name, file, revision=self.revision))
        except Exception as error:
            if not _is_absent(error):
                raise BertAttnError(
                    f"could not download {file} of {self.name}: {_failure(error)}. Try again; or,"
                    " if the cache has all the model's files, set HF_HUB_OFFLINE=1"
                ) from error
        with contextlib.suppress(OSError):
            absence.parent.mkdir(parents=True, exist_ok=True)
            absence.touch()
        return None

    def read_json(self, file: str) -> dict[str, Any]:
        """The file's content, or nothing if there is no such file."""
        path = self.find(file)
        try:
            content = json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise BertAttnError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(content, dict):
            raise BertAttnError(f"{path} should hold a JSON object")
        return content


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def _status(error: BaseException | None) -> int | None:
    """Of the HTTP answer behind an error, if there was one."""
    while error is not None:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return status
        error = error.__cause__
    return None


def _is_absent(error: Exception) -> bool:
    from huggingface_hub import errors

    lacks_more = errors.RepositoryNotFoundError | errors.RevisionNotFoundError
    return _status(error) == 404 and not isinstance(error, lacks_more)


def _failure(error: Exception) -> str:
    if status := _status(error):
        return f"the hub answered with status {status}"
    return first_line(error.__cause__ or error).rstrip(".")


def _download_config(name: str, revision: str | None, file: str = "config.json") -> Path:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.HFValidationError:
        problem = "there is no such folder, and it is not a hub name"
    except errors.GatedRepoError:
        problem = "it is gated. Accept its terms on huggingface.co and set HF_TOKEN"
    except errors.RevisionNotFoundError:
        problem = f"it has no revision {revision}"
    except Exception as error:
        if _is_absent(error) and file != ADAPTER:
            return _download_config(name, revision, ADAPTER)
        if _status(error) == 404 or isinstance(error, errors.RepositoryNotFoundError):
            problem = (
                "it is neither a folder nor a model on the hub. If it is private, set HF_TOKEN"
            )
        else:
            # Before version 2, the client doesn't turn to its cache when a connection is dropped.
            for config in _CONFIGS:
                if isinstance(kept := try_to_load_from_cache(name, config, revision=revision), str):
                    return Path(kept)
            problem = (
                "it is no folder here, it is not in the Hugging Face cache, and the hub gave no"
                f" copy ({_failure(error)}). Check the name and the network"
            )
    raise BertAttnError(f"can't load the model {name}: {problem}")


def _refuse_tensorflow(folder: Path) -> None:
    if (folder / "config.json").is_file() or not (
        (folder / "bert_config.json").is_file() or any(folder.glob("*.ckpt*"))
    ):
        return
    archive = folder.resolve().name
    if archive not in _HUB_TWINS:
        try:
            config = json.loads((folder / "bert_config.json").read_bytes())
            archive = "{}_L-{num_hidden_layers}_H-{hidden_size}_A-{num_attention_heads}".format(
                _CASING_BY_VOCABULARY_SIZE[config["vocab_size"]], **config
            )
        except (OSError, ValueError, KeyError, TypeError):
            pass
    small = re.fullmatch(r"uncased_L-\d+_H-\d+_A-\d+", archive)
    twin = _HUB_TWINS.get(archive) or (small and f"google/bert_{archive}")
    advice = (
        f"If it is Google's own, use its twin on the hub, {twin}"
        if twin
        else "Google's own are on the hub, such as google-bert/bert-base-uncased"
    )
    raise BertAttnError(
        f"{folder} is an original TensorFlow checkpoint, which is not read. {advice};"
        " otherwise convert it to the Hugging Face format"
    )
