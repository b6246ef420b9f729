"""Word vectors as Hewitt and Manning's code reads them: a data set for each sentence."""

import itertools
from collections.abc import Iterable, Mapping
from typing import IO, Any

import numpy as np
from jaxtyping import Float32

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.store.item import Item

FORMAT_VERSION = 1


def write_hdf5(
    items: Iterable[Item], level: str, attributes: Mapping[str, Any], file: IO[bytes]
) -> None:
    """Each data set is named by its sentence's place in the corpus. Split inputs are joined."""
    try:
        import h5py
    except ImportError:
        raise BertAttnError("HDF5 needs h5py: install this project with its [hdf5] extra") from None
    with h5py.File(file, "w") as output:
        # Attributes, since that code takes every data set for a sentence.
        output.attrs.update({"format_version": FORMAT_VERSION, **attributes})
        for index, parts in itertools.groupby(items, lambda item: item.index):
            output[str(index)] = np.concatenate([_by_word(part, level) for part in parts], axis=1)


def _by_word(item: Item, level: str) -> Float32[np.ndarray, "layer word dim"]:
    """The mean of each word's pieces, without the special tokens."""
    hidden = item.hidden.astype(np.float32)
    if level == "word":
        return hidden[:, item.word_positions]
    word_of_token = np.array(item.word_of_token)
    sizes = np.bincount(word_of_token[word_of_token >= 0])
    sums = np.add.reduceat(hidden[:, word_of_token >= 0], np.cumsum(sizes) - sizes, axis=1)
    return sums / sizes[:, None].astype(np.float32)
