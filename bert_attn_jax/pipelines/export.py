"""`export`: a store or an analysis → a file that the 2019 tools read."""

import logging
from collections.abc import Iterator
from typing import IO

import numpy as np

from bert_attn_jax.compat.examples import stored_example
from bert_attn_jax.compat.hdf5 import write_hdf5
from bert_attn_jax.compat.head_distances import head_distances
from bert_attn_jax.compat.output import OutputFile
from bert_attn_jax.compat.pickles import StreamedList, write_pickle
from bert_attn_jax.compat.treebank import treebank_lines
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.model.tokenization.long_inputs import TRUNCATED
from bert_attn_jax.progress import Progress
from bert_attn_jax.results.attention import DISTANCES
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.compat import ExportSettings
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import MANIFEST
from bert_attn_jax.store.store import Store

logger = logging.getLogger(__name__)


@takes(ExportSettings)
def export(settings: ExportSettings) -> str:
    """Writes a file for Clark et al.'s notebooks or for Hewitt's probes. Returns its path."""
    folder, output = Folder(settings.folder), OutputFile(settings.output)
    format_ = _format_by_name(output.name) if settings.format == "auto" else settings.format
    for flag, needed in (("smoothed_sum", "distances"), ("partial", "hdf5")):
        if getattr(settings, flag) and format_ != needed:
            raise BertAttnError(f"--{flag} goes with --format={needed}, but this is {format_}")
    if output.exists() and not settings.overwrite:
        raise BertAttnError(f"{output.path} exists. Choose another --output, or pass --overwrite")
    write = {"pickle": _attention, "distances": _distances, "hdf5": _word_vectors}[format_]
    with output.create() as file:
        write(folder, settings, file)
    if format_ == "hdf5":
        _treebank(Store(folder), OutputFile(f"{output.path}.conllu", owner="export"))
    return output.path


def _format_by_name(name: str) -> str:
    if name.lower().endswith((".hdf5", ".h5")):
        return "hdf5"
    return "distances" if name.lower().endswith("distances.pkl") else "pickle"


def _attention(folder: Folder, settings: ExportSettings, file: IO[bytes]) -> None:
    store = _with_attention(folder)
    made_with = store.manifest["settings"]
    if store.level == "word" and made_with["pooling"] != "first":
        logger.info("A word is the mean of its pieces here; the original tool has --pooling=first")
    write_pickle(StreamedList(map(stored_example, _items(store, settings))), file)


def _distances(folder: Folder, settings: ExportSettings, file: IO[bytes]) -> None:
    if folder.exists(DISTANCES.file) and not settings.smoothed_sum:
        result = DISTANCES.read(folder)
        logger.info("The distances are those of %s", folder.path_of(DISTANCES.file))
        write_pickle(np.array(result["divergence"], np.float64), file)
        return
    if folder.exists(DISTANCES.file) and not folder.exists(MANIFEST):
        raise BertAttnError(
            f"--smoothed_sum needs the maps, but {folder} has no store. Run extract"
        )
    items = _items(_with_attention(folder), settings)
    write_pickle(head_distances(items, smoothed_sum=settings.smoothed_sum), file)


def _word_vectors(folder: Folder, settings: ExportSettings, file: IO[bytes]) -> None:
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
        if not settings.partial:
            raise BertAttnError(
                f"{loss}.\nExtract with --long_inputs=split, remove those sentences from the"
                " corpus, or pass --partial to leave gaps among the names"
            )
        logger.warning("%s", loss)
    logger.info("The first axis holds hidden layers %s", list(store.hidden_layers))
    attributes = {"model": store.manifest["model"]["name"], "hidden_layers": store.hidden_layers}
    write_hdf5(_items(store, settings), store.level, attributes, file)


def _treebank(store: Store, output: OutputFile) -> None:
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
            file.write("".join(treebank_lines(item.sentence)).encode("utf-8", "backslashreplace"))
    logger.info("Give Hewitt's code %s as its treebank: it has a row for each vector", output.path)


def _with_attention(folder: Folder) -> Store:
    store = Store(folder)
    if not store.layers:
        raise BertAttnError(f"{folder} has no attention maps. Extract them with --layers")
    model = store.manifest["model"]
    if (len(store.layers), len(store.heads)) != (model["layers"], model["heads"]):
        logger.warning(
            "Only layers %s and heads %s were extracted, so the notebooks will misnumber them",
            list(store.layers),
            list(store.heads),
        )
    for reason, count in store.manifest["skipped"].items():
        logger.warning("The store lacks %d skipped inputs: %s", count, reason)
    return store


def _items(store: Store, settings: ExportSettings) -> Iterator[Item]:
    with Progress("export", len(store), unit="inputs", enabled=settings.progress, delay=1) as bar:
        for item in store:
            yield item
            bar.advance()
