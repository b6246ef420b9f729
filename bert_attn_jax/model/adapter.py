"""An adapter's files, as peft saves them → its base model's tensors, with the adapter merged in."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model import building, checkpoint, lora
from bert_attn_jax.model.checkpoint import Tensor, Unread
from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.families import FAMILIES, label_names
from bert_attn_jax.model.repository import ADAPTER, Repository, with_revision

_PART_OF_ENDING = {
    "lora_A.weight": "A",
    "lora_B.weight": "B",
    "lora_embedding_A": "A",
    "lora_embedding_B": "B",
    "lora_B.bias": "bias",
    "lora_magnitude_vector": "magnitude",
    "lora_magnitude_vector.weight": "magnitude",
}
_FACTOR = re.compile(rf"(.+)\.({'|'.join(map(re.escape, _PART_OF_ENDING))})")
# peft's wrappers keep the module that they stand in for, and a trained copy of it.
_WRAPPED = re.compile(r"\.(base_layer|original_module)(?=\.)")
_COPY = re.compile(r"\.modules_to_save(\.default)?(?=\.)")
_LANGUAGE_MODEL = re.compile(r"(CAUSAL_LM|MaskedLM|CausalLM|LMHeadModel|ForPreTraining)$")
_CLASSIFIER = re.compile(r"(SEQ_CLS|ForSequenceClassification)$")


def is_adapter(repository: Repository) -> bool:
    # A model that is in the cache needs no network.
    if checkpoint.is_at_hand(repository) and not (repository.folder / ADAPTER).is_file():
        return False
    if not repository.find(ADAPTER):
        return False
    if repository.find("config.json") and any(map(repository.find, checkpoint.WHOLE_MODEL)):
        raise BertAttnError(
            f"{repository.name} has both a whole model and an adapter, which may or may not be"
            " merged into it. Give a folder with the files of only one of them"
        )
    return True


class Adapter:
    """Its settings are checked at once, before the base model is fetched."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._file = file = ConfigFile(repository.read_json(ADAPTER), repository.name, ADAPTER)
        self._lora = lora.Lora(file)
        trained_in = file.inner("auto_mapping").raw.get("base_model_class")
        self._task = str(file.raw.get("task_type") or trained_in or "")
        self.base = self._find_base()

    @property
    def predicts_pieces(self) -> bool:
        """After training for another task, the base's head no longer fits the layers."""
        return not self._task or _LANGUAGE_MODEL.search(self._task) is not None

    @property
    def classifies(self) -> bool:
        return _CLASSIFIER.search(self._task) is not None

    def merge(
        self, base: Mapping[str, Tensor], config: EncoderConfig
    ) -> tuple[dict[str, Tensor], EncoderConfig]:
        """Merges a matrix only when it is read. The config gets any new pieces and labels."""
        factors: dict[str, dict[str, Tensor]] = defaultdict(dict)
        wrapped, whole, tables = {}, {}, set()
        for stored, tensor in checkpoint.read_adapter(self._repository).items():
            key = stored.removeprefix("base_model.model.")
            if factor := _FACTOR.fullmatch(key):
                factors[factor[1]][_PART_OF_ENDING[factor[2]]] = tensor
                tables |= {factor[1]} if "embedding" in factor[2] else set()
            elif _WRAPPED.search(key):
                wrapped[_WRAPPED.sub("", key)] = tensor
            else:
                whole[_COPY.sub("", key)] = tensor
        if not factors:
            raise BertAttnError(f"{self._file.model} has no LoRA factors among its tensors")

        places = _Places(base, config, self._file.model, self.base.name)
        # A head that is the words' table itself follows that, as when it was given more rows.
        tied = [key for key in places.outputs if base.get(key) is base[places.words]]
        tensors = {key: tensor for key, tensor in base.items() if key not in tied}
        tensors |= {places.of(key): tensor for key, tensor in wrapped.items()}
        # In training, a change to the words' table left the head that was tied to it as it was.
        if config.tied_output or tied:
            tensors = dict.fromkeys(places.outputs, tensors[places.words]) | tensors
        tensors |= {places.of(key): tensor for key, tensor in whole.items()}
        for module, parts in factors.items():
            tensors |= self._changed(module, parts, tensors, places, is_table=module in tables)
        pieces, labels = tensors[places.words].shape[0], self._labels(tensors, config)
        return tensors, replace(config, vocabulary_size=pieces, labels=labels)

    def _changed(
        self,
        module: str,
        parts: Mapping[str, Tensor],
        tensors: Mapping[str, Tensor],
        places: "_Places",
        *,
        is_table: bool,
    ) -> dict[str, Tensor]:
        """The module's weight, and its bias if that has changed too."""

        def in_base(leaf: str) -> str:
            if (key := places.of(f"{module}.{leaf}")) not in tensors:
                raise places.lacking(f"{module}.{leaf}")
            return key

        key, model = in_base("weight"), self._file.model
        weight, is_transposed = tensors[key], is_table or places.is_transposed(module)
        if not (self._lora.targets(module) or (self._lora.ties and key in places.outputs)):
            raise BertAttnError(f"{model} has factors for {module}, which {ADAPTER} doesn't target")
        if len(weight.shape) != 2:
            self._file.refuse(f"it adapts {module}, which is no matrix")
        expected = self._lora.shapes(module, *weight.shape[:: -1 if is_transposed else 1])
        if (found := {part: tensor.shape for part, tensor in parts.items()}) != expected:
            raise BertAttnError(
                f"{model}: its tensors for {module} have the shapes {found}, but {ADAPTER} and"
                f" {self.base.name} imply {expected}"
            )
        for name, tensor in {key: weight, **{f"{module}'s {p}": parts[p] for p in parts}}.items():
            building.require_floats(tensor, name, model)
        scale = self._lora.scale(module)

        def read() -> np.ndarray:
            own, matrix = {part: np.asarray(one) for part, one in parts.items()}, np.asarray(weight)
            matrix = matrix.T if is_transposed else matrix
            matrix = lora.merged(matrix, own["A"], own["B"], scale, own.get("magnitude"))
            return matrix.T if is_transposed else matrix

        changed: dict[str, Tensor] = {key: Unread(weight.shape, np.dtype(np.float32), read)}
        if "bias" in parts:
            bias, more = (np.asarray(x, "f") for x in (tensors[in_base("bias")], parts["bias"]))
            changed[in_base("bias")] = bias + np.float32(scale) * more
        return changed

    def _labels(self, tensors: Mapping[str, Tensor], config: EncoderConfig) -> tuple[str, ...]:
        """peft saves neither their number nor their names, though a trainer may add config.json."""
        if not self.classifies:
            return () if self._task else config.labels
        output = f"{FAMILIES[config.family].stored('classifier.output').name}.weight"
        if output not in tensors:
            return ()
        count, own = tensors[output].shape[0], self._repository.read_json("config.json")
        names = label_names(own) if "id2label" in own else config.labels
        return names if len(names) == count else label_names({"num_labels": count})

    def _find_base(self) -> Repository:
        model, revision = self._file.model, self._file.raw.get("revision")
        name = self._file.raw.get("base_model_name_or_path")
        remedy = f"Give its folder or hub name as base_model_name_or_path, in {ADAPTER}"
        if not name or not isinstance(name, str):
            raise BertAttnError(f"{model} is an adapter that names no base model. {remedy}")
        try:
            base = Repository(name if os.path.isdir(name) else with_revision(name, revision))
        except BertAttnError as error:
            problem = f"{model} is an adapter, and needs its base model: {error}. {remedy}"
            raise BertAttnError(problem) from error
        if is_adapter(base):
            raise BertAttnError(f"{model} has another adapter, {name}, as its base model. {remedy}")
        return base


class _Places:
    """From an adapter's names to its base's. They differ if it was trained in another class."""

    def __init__(
        self, tensors: Mapping[str, Tensor], config: EncoderConfig, model: str, base: str
    ) -> None:
        self._tensors, self._model, self._base = tensors, model, base
        self._family = family = FAMILIES[config.family]
        self._prefix = building.encoder_prefix(tensors, config, base)
        self._own_prefix: str | None = None
        self.words = f"{self._prefix}{family.stored('words').name}.weight"
        # Each name of a head's tensor → the one that the base has, or else the usual one.
        self._heads = {key: key for key in ("qa_outputs.weight", "qa_outputs.bias")}
        self._heads |= {key: key for key in ("classifier.weight", "classifier.bias")}
        self.outputs = []
        for module in filter(lambda name: name.startswith(building.HEADS), family.names):
            for leaf in ("weight", "bias"):
                names = building.checkpoint_names(f"{module}.{leaf}", self._prefix, config)
                names = [name for name in names if name != self.words]
                known = next((name for name in names if name in tensors), names[0])
                self._heads |= dict.fromkeys(names, known)
                if module.endswith("head.decoder") and leaf == "weight":
                    self.outputs.append(known)

    def of(self, key: str) -> str:
        first, _, rest = key.partition(".")
        for own_prefix, inside in (("", key), (f"{first}.", rest)):
            if inside in self._heads and (not own_prefix or inside.startswith("pooler.")):
                return self._heads[inside]
            if self._prefix + inside in self._tensors:
                # Two prefixes would be two encoders.
                if self._own_prefix not in (None, own_prefix):
                    break
                self._own_prefix = own_prefix
                return self._prefix + inside
            if not own_prefix and key in self._tensors and not key.startswith(self._prefix):
                return key
        raise self.lacking(key)

    def is_transposed(self, module: str) -> bool:
        stored = map(self._family.stored, self._family.names)
        return any(one.transposed and module.endswith(one.name) for one in stored)

    def lacking(self, key: str) -> BertAttnError:
        return BertAttnError(f"{self._model} adapts {key}, which has no place in {self._base}")
