"""`bert-attn COMMAND --flag=value`: alone, as one process of a job, or as a shard of an array."""

import contextlib
import dataclasses
import difflib
import gc
import importlib.metadata
import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from bert_attn_jax.cli import flags
from bert_attn_jax.cli.command import Command, printable, shell_word
from bert_attn_jax.cli.commands import COMMANDS
from bert_attn_jax.distributed.shares import Role, Share
from bert_attn_jax.distributed.stopping import Stopped, stopping_on_signals
from bert_attn_jax.errors import BertAttnError

_HELP = ("--help", "-h", "-help", "--helpshort", "--helpfull")


def main(command: str | None = None) -> NoReturn:
    """The program. With `command`, the arguments are all that command's."""
    # Importing JAX makes many objects that live for good, and searching them takes a while.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would give a pipe its code page, and a file's name need not be UTF-8.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        status = run([command, *sys.argv[1:]] if command else sys.argv[1:])
    except Exception:
        traceback.print_exc()
        status = 1
    if status and (cluster := sys.modules.get("bert_attn_jax.distributed.cluster")):
        cluster.leave_after_failure(status)
    gc.freeze()
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    logger, handler = logging.getLogger("bert_attn_jax"), logging.StreamHandler()
    level, propagates = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with stopping_on_signals():
            _dispatch(list(arguments))
    except BrokenPipeError:
        # Our reader, such as `head`, has left. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (BertAttnError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("stopped. Run the same command again to continue", file=sys.stderr)
        return stop.exit_status if isinstance(stop, Stopped) else 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates
    return 0


def command_names() -> list[str]:
    return sorted(COMMANDS)


def load_command(name: str) -> Command:
    if name not in command_names():
        close = difflib.get_close_matches(name, command_names(), n=1)
        advice = f"Did you mean {close[0]}?" if close else "See bert-attn --help"
        raise BertAttnError(f"there is no command {name!r}. {advice}")
    return COMMANDS[name]


def _dispatch(arguments: list[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        print(importlib.metadata.version("bert-attn-jax"))
    elif name in (*_HELP, "help"):
        print("usage: bert-attn COMMAND --flag=value ...\n")
        for known in command_names():
            print(f"  {known:<19}{load_command(known).summary.partition('. ')[0].rstrip('.')}")
        print("\nbert-attn COMMAND --help shows a command's flags, with an example.")
    elif any(argument in _HELP for argument in rest):
        print(flags.help_text(name, load_command(name)))
    else:
        command = load_command(name)
        launch(command, flags.parse(name, command, rest))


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
