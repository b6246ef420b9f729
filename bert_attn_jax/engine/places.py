"""Where each input of a batch lies in its bins, to cut the device's results apart on the host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped


class Places(NamedTuple):
    devices: Int[np.ndarray, " input"]
    bins: Int[np.ndarray, " input"]
    slots: Int[np.ndarray, " input"]
    starts: Int[np.ndarray, " input"]
    lengths: Int[np.ndarray, " input"]
    # At word level.
    rows: Int[np.ndarray, " input"]
    words: Int[np.ndarray, " input"]

    def by_input(
        self, cells: Shaped[np.ndarray, "device cell *any"]
    ) -> Shaped[np.ndarray, "input *any"]:
        """Of results with one wanted cell for each input."""
        counts = np.bincount(self.devices, minlength=len(cells))
        each = [share[:count] for share, count in zip(cells, counts, strict=True)]
        return each[0] if len(each) == 1 else np.concatenate(each)

    def runs(self, sizes: Int[np.ndarray, " input"]) -> Iterator[tuple[int, slice]]:
        """Each input's device and its wanted cells there, if it has so many of them."""
        starts = np.cumsum(sizes) - sizes
        starts -= starts[np.searchsorted(self.devices, self.devices)]
        cells = map(slice, starts.tolist(), (starts + sizes).tolist())
        return zip(self.devices.tolist(), cells, strict=True)

    def spans(self, sizes: Int[np.ndarray, " input"]) -> Iterator[tuple[int, int, slice]]:
        """Each input's device, its bin there, and so many of its places in that."""
        places = map(slice, self.starts.tolist(), (self.starts + sizes).tolist())
        return zip(self.devices.tolist(), self.bins.tolist(), places, strict=True)
