"""Where each input of a batch lies in its bins, to cut the device's results apart on the host."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped


class Places(NamedTuple):
    devices: Int[np.ndarray, " input"]
    bins: Int[np.ndarray, " input"]
    slots: Int[np.ndarray, " input"]
    starts: Int[np.ndarray, " input"]
    lengths: Int[np.ndarray, " input"]

    def by_slot(
        self, layers: Sequence[Shaped[np.ndarray, "device bin *any slot"]]
    ) -> Shaped[np.ndarray, "input layer *any"]:
        return np.stack([one[self.devices, self.bins, ..., self.slots] for one in layers], axis=1)

    def by_piece(
        self, layers: Sequence[Shaped[np.ndarray, "device bin *any piece"]]
    ) -> list[Shaped[np.ndarray, "_piece layer *any"]]:
        pieces_first = np.stack([np.moveaxis(one, -1, 2) for one in layers], axis=3)
        return [pieces_first[device, bin_, span] for device, bin_, span in self.spans()]

    def spans(self) -> Iterator[tuple[int, int, slice]]:
        """Each input's device, its bin there, and its pieces in that."""
        pieces = map(slice, self.starts.tolist(), (self.starts + self.lengths).tolist())
        return zip(self.devices.tolist(), self.bins.tolist(), pieces, strict=True)
