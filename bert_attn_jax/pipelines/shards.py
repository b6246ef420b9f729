"""Job arrays: each shard does its chunks and stops, and a merge finishes the run.

The command line sets the role around a command, which then runs as it always does.
"""

import contextlib
import contextvars
from collections.abc import Collection, Iterator
from typing import NamedTuple

from bert_attn_jax.engine.shares import Share
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.output_folder import RECORD_SUFFIX
from bert_attn_jax.report.files import read_record

_MOST_NAMED = 20


class Role(NamedTuple):
    shard: Share | None = None
    is_merge: bool = False

    def does(self, chunk_number: int) -> bool:
        return not self.is_merge and (self.shard is None or self.shard.has(chunk_number))


class ShardDone(Exception):
    """Ends a command where it would need the other shards' chunks."""


_WHOLE_RUN = Role()
_role = contextvars.ContextVar("role", default=_WHOLE_RUN)


def current_role() -> Role:
    return _role.get()


@contextlib.contextmanager
def acting_as(role: Role) -> Iterator[None]:
    token = _role.set(role)
    try:
        with contextlib.suppress(ShardDone):
            yield
    finally:
        _role.reset(token)


def sharded_commands(folder: Folder) -> list[str]:
    """The commands that were run in this folder with --shard."""
    commands = [n.removesuffix(RECORD_SUFFIX) for n in folder.names() if n.endswith(RECORD_SUFFIX)]
    if sharded := [name for name in commands if read_record(folder, name).get("shards")]:
        return sharded
    raise BertAttnError(f"{folder} holds no run that was made with --shard")


def lacking(name: str, missing: Collection[int], chunks: int, parts: int | None) -> BertAttnError:
    advice = "Run the same command again"
    if parts:
        shards = [f"{part}/{parts}" for part in sorted({number % parts for number in missing})]
        more = f" and {len(shards) - _MOST_NAMED:,} more" if len(shards) > _MOST_NAMED else ""
        advice = (
            f"Run --shard={', '.join(shards[:_MOST_NAMED])}{more} again, or run the command without"
            " --shard to do what is left"
        )
    return BertAttnError(f"{name}: {len(missing):,} of {chunks:,} chunks are not done. {advice}")
