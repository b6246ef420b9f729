"""A LoRA adapter's settings, and what it does to one matrix (Hu et al. 2022).

Also with a rank-stabilised scale (Kalajdzievski 2023), and as DoRA (Liu et al. 2024).
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.model.config import ConfigFile

_COMPUTED = {
    *("peft_type", "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora"),
    *("lora_bias", "init_lora_weights", "target_modules", "exclude_modules", "layers_to_transform"),
    *("base_model_name_or_path", "revision", "task_type", "auto_mapping", "ensure_weight_tying"),
}
# What these did shows in the tensors that were saved. peft itself overrules fan_in_fan_out by the
# kind of layer.
_SHOWN = {"bias", "modules_to_save", "layers_pattern", "fan_in_fan_out"}
_OF_TRAINING = {
    *("peft_version", "inference_mode", "lora_dropout", "merge_weights", "runtime_config"),
    *("megatron_core", "qalora_group_size", "loftq_config", "eva_config", "corda_config"),
    *("astra_config", "lora_ga_config"),
}
_STARTS_THAT_LEAVE_THE_BASE = (True, False, None, "gaussian", "eva", "orthogonal", "nora")


class Lora:
    """From adapter_config.json. peft gains variants often, so any other setting is refused."""

    def __init__(self, file: ConfigFile) -> None:
        file.choice("peft_type", "", ["LORA"])
        for key in sorted(file.raw.keys() - _COMPUTED - _SHOWN - _OF_TRAINING):
            if file.raw[key]:
                file.refuse(f"its {file.name} has {key}, which is not computed here")
        if (start := file.raw.get("init_lora_weights")) not in _STARTS_THAT_LEAVE_THE_BASE:
            file.refuse(
                f"its init_lora_weights is {start!r}, so it may have been trained on other weights"
                " than its base model's. Save it with peft as a plain LoRA, or merged"
            )
        self._file = file
        self.is_dora, self.has_bias = file.flag("use_dora", False), file.flag("lora_bias", False)
        # Whether a head that is tied to the words' table is adapted along with that.
        self.ties = file.flag("ensure_weight_tying", False)

    def rank(self, module: str) -> int:
        file, key = self._setting("r", "rank_pattern", module)
        return file.size(key, 8)

    def scale(self, module: str) -> float:
        (file, key), rank = self._setting("lora_alpha", "alpha_pattern", module), self.rank(module)
        is_stabilised = self._file.flag("use_rslora", False)
        return file.number(key, 8) / (math.sqrt(rank) if is_stabilised else rank)

    def targets(self, module: str) -> bool:
        """peft would pass over the factors of any other module."""
        raw = self._file.raw
        chosen, layers = raw.get("target_modules"), raw.get("layers_to_transform")
        if self._names(raw.get("exclude_modules") or [], module):
            return False
        if chosen in (None, "all-linear") or (isinstance(chosen, list) and module in chosen):
            return True
        layer = re.search(r"\.(\d+)\.", module)
        if layer and layers not in (None, []) and int(layer[1]) not in np.ravel(layers):
            return False
        return self._names(chosen, module)

    def _names(self, names: Any, module: str) -> bool:
        """A string is a pattern for the whole name, and a list has endings of it."""
        if isinstance(names, list):
            return any(f".{module}".endswith(f".{name}") for name in names)
        return self._matches(str(names), module)

    def _setting(self, usual: str, exceptions: str, module: str) -> tuple[ConfigFile, str]:
        """Where its value stands for this module: at the first pattern that ends the name."""
        patterns = self._file.inner(exceptions)
        found = (key for key in patterns.raw if self._matches(rf"(?:.*\.)?(?:{key})", module))
        return next(((patterns, key) for key in found), (self._file, usual))

    def _matches(self, pattern: str, module: str) -> bool:
        try:
            return re.fullmatch(pattern, module) is not None
        except re.error as error:
            self._file.refuse(f"its {self._file.name} has the faulty pattern {pattern} ({error})")

    def shapes(self, module: str, outputs: int, inputs: int) -> Mapping[str, tuple[int, ...]]:
        """Of the tensors that it has for a module, by their part."""
        rank = self.rank(module)
        vectors = ["magnitude"] * self.is_dora + ["bias"] * self.has_bias
        return {"A": (rank, inputs), "B": (outputs, rank)} | dict.fromkeys(vectors, (outputs,))


def merged(
    weight: Float[np.ndarray, "output input"],
    down: Float[np.ndarray, "rank input"],
    up: Float[np.ndarray, "output rank"],
    scale: float,
    magnitudes: Float[np.ndarray, " output"] | None,
) -> Float[np.ndarray, "output input"]:
    """In float32 whatever the base has, since 16 bits would round much of the change away.

    The sums are in float64, so that the order in which a machine adds doesn't reach the hash.
    """
    result, down = np.empty(weight.shape, np.float32), down.astype(np.float64)
    step = 1 + 2**20 // weight.shape[1]
    for rows in (slice(start, start + step) for start in range(0, len(weight), step)):
        block = weight[rows].astype(np.float64) + scale * (up[rows].astype(np.float64) @ down)
        if magnitudes is not None:
            block *= (magnitudes[rows].astype(np.float64) / np.linalg.norm(block, axis=1))[:, None]
        result[rows] = block
    return result
