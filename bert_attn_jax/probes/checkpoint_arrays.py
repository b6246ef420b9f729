"""Lets Orbax save NumPy arrays in any process of a job, and not only in the first."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orbax.checkpoint as orbax
import tensorstore


class _AnyProcessHandler(orbax.type_handlers.NumpyHandler):
    async def serialize(
        self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        for value, info in zip(values, infos, strict=True):
            await info.await_path_creation()
            where = {"driver": "file", "path": str(info.parent_dir / info.name)}
            array = await tensorstore.open(
                {"driver": "zarr", "kvstore": where},
                create=True,
                dtype=value.dtype,
                shape=value.shape,
            )
            await array.write(value)
        return []


def handler_options(process: int) -> dict[str, Any]:
    """For `PyTreeCheckpointHandler`. Orbax reads either layout in any process."""
    if process == 0:
        return {}
    registry = orbax.type_handlers.create_type_handler_registry((np.ndarray, _AnyProcessHandler()))
    return {"use_ocdbt": False, "type_handler_registry": registry}
