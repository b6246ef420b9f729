"""How a process takes part in a larger job. These flags are no part of a run, or of its record."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.base import Help, PathLike, Settings
from bert_attn_jax.settings.common import ResultSettings, ShowProgress

ALL_THREE = "give all of --coordinator_address, --num_processes, --process_id"


@dataclass(frozen=True, kw_only=True)
class LaunchSettings(Settings):
    coordinator_address: Annotated[
        str | None,
        Help(
            "HOST:PORT of process 0, for a job of several processes started by hand or by mpirun."
            " To choose a process's GPUs, set CUDA_VISIBLE_DEVICES for it."
        ),
    ] = None
    num_processes: Annotated[
        int | None, Help("With --coordinator_address: how many processes there are.", minimum=1)
    ] = None
    process_id: Annotated[
        int | None, Help("With --coordinator_address: which this one is, from 0.", minimum=0)
    ] = None
    lost_after: Annotated[
        int, Help("Seconds of silence from one process after which the job ends.", minimum=2)
    ] = 60

    def __post_init__(self) -> None:
        super().__post_init__()
        address, count, number = self.coordinator_address, self.num_processes, self.process_id
        if address is None and count is None and number is None:
            return
        # A launcher may tell the other two.
        if address is None or (count is None) != (number is None):
            raise BertAttnError(ALL_THREE)
        if not re.fullmatch(r"[^/\s]+:[0-9]{1,5}", address):
            raise BertAttnError(f"--coordinator_address must be HOST:PORT, but is {address!r}")
        if number is not None and count is not None and number >= count:
            raise BertAttnError(f"--process_id must be from 0 to {count - 1}, but is {number}")


@dataclass(frozen=True, kw_only=True)
class ShardedLaunchSettings(LaunchSettings):
    shard: Annotated[
        str | None,
        Help(
            "I/N: do part I of N and stop, for a job array. Count from 0 or from 1. When all parts"
            " are done, bert-attn merge finishes the run."
        ),
    ] = None


@dataclass(frozen=True)
class MergeSettings(ResultSettings):
    output_dir: Annotated[PathLike, Help("The folder that the shards wrote to.")]
    _: KW_ONLY
    progress: ShowProgress = True
