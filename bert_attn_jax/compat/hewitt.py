"""Word vectors and their trees, as Hewitt and Manning's code reads them."""

import itertools
import logging
from collections.abc import Iterator
from typing import IO

import numpy as np
from jaxtyping import Float32

from bert_attn_jax.compat.output import OutputFile, exported
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.model.tokenization.encoded import TRUNCATED
from bert_attn_jax.settings.compat import ExportSettings
from bert_attn_jax.store.item import Item, mean_by_row
from bert_attn_jax.store.store import Store

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_IN_A_CELL = str.maketrans("\t\n\r", "   ")


def write_vectors(folder: Folder, settings: ExportSettings, file: IO[bytes]) -> None:
    """Each data set is named by its sentence's place in the corpus. Split inputs are joined."""
    store = _with_vectors(folder, partial=settings.partial)
    try:
        import h5py
    except ImportError:
        raise BertAttnError("HDF5 needs h5py: install this project with its [hdf5] extra") from None
    with h5py.File(file, "w") as output:
        # Attributes, since that code takes every data set for a sentence.
        about = {"model": store.manifest["model"]["name"], "hidden_layers": store.hidden_layers}
        output.attrs.update({"format_version": FORMAT_VERSION, **about})
        for index, parts in itertools.groupby(exported(store, settings), lambda item: item.index):
            output[str(index)] = np.concatenate([_by_word(one, store.level) for one in parts], 1)


def write_treebank(store: Store, output: OutputFile) -> None:
    """The trees that go with the vectors, which Hewitt's code pairs with them by their order."""
    without = sum(item.sentence.heads is None or bool(item.sentence.words_pair) for item in store)
    if without or store.manifest["skipped"]:
        output.remove()
        if without < len(store):
            logger.warning(
                "No treebank is written beside the vectors, as some sentences were skipped or cut,"
                " or have no tree"
            )
        return
    with output.create() as file:
        for item in store:
            file.write("".join(_treebank_lines(item.sentence)).encode("utf-8", "backslashreplace"))
    logger.info("Give Hewitt's code %s as its treebank: it has a row for each vector", output.path)


def _with_vectors(folder: Folder, *, partial: bool) -> Store:
    store = Store(folder)
    if not store.hidden_layers:
        raise BertAttnError(f"{folder} has no hidden states. Extract them with --hidden_layers")
    if store.manifest["layout"].get("tagged_only"):
        raise BertAttnError(f"{folder} is a cache of sense-tagged words alone. Run extract")
    skipped = sum(store.manifest["skipped"].values())
    truncated = store.manifest["notes"].get(TRUNCATED, 0)
    if skipped or truncated:
        loss = (
            f"{folder} lacks {skipped:,} skipped inputs and the ends of {truncated:,} truncated"
            " ones, and Hewitt's code pairs vectors with trees by their order"
        )
        if not partial:
            raise BertAttnError(
                f"{loss}.\nExtract with --long_inputs=split, remove those sentences from the"
                " corpus, or pass --partial to leave gaps among the names"
            )
        logger.warning("%s", loss)
    logger.info("The first axis holds hidden layers %s", list(store.hidden_layers))
    return store


def _by_word(item: Item, level: str) -> Float32[np.ndarray, "layer word dim"]:
    """The mean of each word's pieces, without the special tokens."""
    hidden = item.hidden.astype(np.float32)
    if level == "token":
        hidden = mean_by_row(hidden, np.array(item.row_sizes))
    return hidden[:, item.word_rows]


def _treebank_lines(sentence: Sentence) -> Iterator[str]:
    """CoNLL-U with a row for each word: no comments, ranges or empty nodes."""
    words = sentence.words or ()
    blank = ("_",) * len(words)
    columns = (words, sentence.lemmas, sentence.upos, sentence.xpos, sentence.features)
    filled = [one or blank for one in (*columns, sentence.heads, sentence.relations, None, None)]
    for number, cells in enumerate(zip(*filled, strict=True), 1):
        yield "\t".join(str(cell).translate(_IN_A_CELL) or "_" for cell in (number, *cells)) + "\n"
    yield "\n"
