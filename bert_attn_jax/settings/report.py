"""Settings of `report`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from bert_attn_jax.settings.base import Help, PathLike
from bert_attn_jax.settings.common import OutputSettings


@dataclass(frozen=True)
class ReportSettings(OutputSettings):
    folder: Annotated[PathLike, Help("The output folder of an earlier run.")]
    other: Annotated[PathLike | None, Help("A second such folder, to compare with the first.")] = (
        None
    )
    _: KW_ONLY
    output_dir: Annotated[
        PathLike | None,
        Help("Where to write. By default, the folder itself; for folders A and B, ./A_vs_B."),
    ] = None
