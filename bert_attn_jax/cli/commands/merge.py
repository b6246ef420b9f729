from typing import Any

from bert_attn_jax.cli.command import Command
from bert_attn_jax.settings.launch import MergeSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.cli import flags
    from bert_attn_jax.cli.main import load_command
    from bert_attn_jax.files import Folder
    from bert_attn_jax.pipelines.shards import Role, acting_as, sharded_commands

    folder = Folder(MergeSettings(**arguments).output_dir)
    for name in sharded_commands(folder):
        command = load_command(name)
        given = flags.parse(name, command, [f"--flagfile={folder.path_of(name)}.flags"])
        with acting_as(Role(is_merge=True)):
            command.run(given | {"output_dir": folder.path, "profile": False})


COMMAND = Command(
    summary="Finish a run whose parts were done with --shard. It needs the same inputs and model,"
    " but no accelerator, and names the shards that are not done.",
    example="bert-attn merge out",
    settings=MergeSettings,
    run=_run,
    positional=("output_dir",),
)
