"""Starts a command as one process of a job, or as one shard of a job array."""

import contextlib
import dataclasses
import io
import logging
import sys
from typing import Any

from bert_attn_jax.cli.command import Command, shell_word
from bert_attn_jax.distributed.shares import Role, Share
from bert_attn_jax.errors import BertAttnError


def launch(command: Command, given: dict[str, Any]) -> None:
    if command.launch is None:
        command.run(given)
        return
    names = {field.name for field in dataclasses.fields(command.launch)}
    settings = command.launch(**{key: value for key, value in given.items() if key in names})
    arguments = {key: value for key, value in given.items() if key not in names}
    shard = Share.parse(given["shard"]) if "shard" in given else None
    # A bad flag is reported before waiting for any other process.
    command.settings(**arguments)

    from bert_attn_jax.distributed import cluster, hosts
    from bert_attn_jax.engine import devices

    if arguments.get("distributed", True):
        cluster.join(settings)
    elif settings.coordinator_address is not None:
        raise BertAttnError("give either --coordinator_address or --nodistributed")
    with hosts.together(), contextlib.ExitStack() as stack:
        devices.warn_of_unused_gpu()
        if not hosts.is_first():
            # All would say the same.
            logging.getLogger("bert_attn_jax").setLevel(logging.ERROR)
            stack.enter_context(contextlib.redirect_stdout(_Nowhere()))
            arguments["progress"] = False
        elif hosts.count() > 1:
            print(f"Running on {hosts.count()} processes", file=sys.stderr)
        command.run(arguments, Role(shard))
        if shard is not None:
            print(f"Shard {given['shard']} is done. When all are:")
            folder = arguments["output_dir"]
            print(
                f"  bert-attn merge {'--output_dir=' * folder.startswith('-')}{shell_word(folder)}"
            )


class _Nowhere(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)
