"""An adapter, such as LoRA, is not a model. This says how to make one of it."""

import json
import shlex
from pathlib import Path
from typing import NoReturn

from bert_attn_jax.errors import BertAttnError

ADAPTER = "adapter_config.json"

_PROBLEM = "is an adapter, not a whole model. Merge it into its base model"
# An adapter's tensors are named after the class that it was trained in.
_CLASS_OF_TASK = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}
_TOKENIZER_PATTERNS = ("*token*.json", "vocab.*", "merges.txt", "*.model")


def refuse_hub_adapter(name: str) -> NoReturn:
    raise BertAttnError(
        f"{name} {_PROBLEM}. For the command that does so, download it and pass --model=adapter:\n"
        + shlex.join(["hf", "download", name, "--local-dir", "adapter"])
    )


def refuse_adapter(folder: Path) -> NoReturn:
    try:
        settings = json.loads((folder / ADAPTER).read_bytes())
        base = str(settings["base_model_name_or_path"])
        trained_in = (settings.get("auto_mapping") or {}).get("base_model_class", "")
        if not trained_in.isidentifier():
            trained_in = _CLASS_OF_TASK.get(settings.get("task_type"), "AutoModel")
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BertAttnError(f"{folder} {_PROBLEM}, with the library that made it") from None
    code = (
        "import sys, shutil, peft, transformers as t; a, b, *own = sys.argv[1:];"
        f" peft.PeftModel.from_pretrained(t.{trained_in}.from_pretrained(b), a,"
        ' ignore_mismatched_sizes=True).merge_and_unload().save_pretrained("merged");'
    )
    # The tokenizer's files are copied, since transformers would save its own guesses with them.
    own = sorted(path.name for pattern in _TOKENIZER_PATTERNS for path in folder.glob(pattern))
    if own:
        code += ' [shutil.copyfile(a + "/" + f, "merged/" + f) for f in own]'
    else:
        code += (
            " from bert_attn_jax.model.tokenizer_loading import copy_tokenizer;"
            ' copy_tokenizer(b, "merged")'
        )
    command = shlex.join(["python", "-c", code, str(folder), base, *own])
    raise BertAttnError(
        f"{folder} {_PROBLEM} (pip install peft), and pass --model=merged:\n{command}"
    )
