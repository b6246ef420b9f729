"""Writes pickles that load in an old environment too. Nothing here reads one."""

import pickle
from collections.abc import Iterable
from typing import IO, Any

import numpy as np


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy 2's own pickles name numpy._core, which the notebooks' NumPy 1 lacks.
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


class StreamedList:
    """Loads as a plain list, but is written an item at a time."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = items

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self._items)


def write_pickle(value: Any, file: IO[bytes]) -> None:
    pickler = _Pickler(file, protocol=4)
    # Otherwise it would keep every array that it has written, in case one recurs.
    pickler.fast = True
    pickler.dump(value)
