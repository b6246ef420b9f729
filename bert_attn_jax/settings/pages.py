"""The settings of `view` and `report`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Union

from bert_attn_jax.settings.attention import TextOrWords
from bert_attn_jax.settings.base import Help, Numbers, PathLike, Paths
from bert_attn_jax.settings.common import Level, ModelSettings, OutputSettings, ReadSettings

if TYPE_CHECKING:
    from bert_attn_jax.store.store import Store


@dataclass(frozen=True)
class ViewSettings(OutputSettings, ModelSettings, ReadSettings):
    text: Annotated[TextOrWords | None, Help("The sentence; in Python, also a list of words.")] = (
        None
    )
    pair: Annotated[TextOrWords | None, Help("A second segment, in the same form.")] = None
    _: KW_ONLY
    input: Annotated[
        Union[Paths, "Store", None],
        Help("In place of a sentence: a store, a treebank or any other corpus."),
    ] = None
    item: Annotated[
        int | None, Help("Which item of --input, counted from 1. By default, the first.", minimum=1)
    ] = None
    sent_id: Annotated[str | None, Help("Or the item of --input that has this sent_id.")] = None
    output: Annotated[
        Paths | None,
        Help(
            "Files to write: .html for the page; .svg, .pdf or .png for a figure of one head. By"
            " default view.html, or view-2.html and so on if that exists."
        ),
    ] = None
    output_dir: Annotated[PathLike | None, Help("The folder that those files go in.")] = None
    overwrite: Annotated[bool, Help("Replace files that exist.")] = False
    head: Annotated[
        str | None,
        Help(
            "The head that a figure shows and the page opens on, such as 8-10. By default the"
            " first; with a tree, the one that finds the most gold parents."
        ),
    ] = None
    level: Annotated[
        Level | None, Help("Show pieces or words. By default, words if there is a tree.")
    ] = None
    weighting: Annotated[
        Literal["attention", "norm"],
        Help("Raw attention, or weighted by the norm of what is attended to (Kobayashi et al.)."),
    ] = "attention"
    special_tokens: Annotated[bool, Help("Show special tokens, such as [CLS] and [SEP].")] = True
    arcs: Annotated[bool, Help("Draw the gold tree, if there is one.")] = True
    figure: Annotated[
        Literal["both", "lines", "heat_map"], Help("What a figure holds and the page opens with.")
    ] = "both"
    analysis: Annotated[
        PathLike | None,
        Help("An output folder of analyze, for the same model: adds each head's corpus profile."),
    ] = None
    layers: Annotated[Numbers, Help("Layers to include, counted from 1: 1-4,7 or all.")] = "all"
    heads: Annotated[
        Numbers | Sequence[str], Help("Heads to include in each layer: 1,2,3 or all.")
    ] = "all"
    max_megabytes: Annotated[
        float | None,
        Help(
            "The page leaves out the smallest weights to stay under this size, and says so. By"
            " default 5 up to 128 pieces, and 25 beyond.",
            minimum=0.01,
        ),
    ] = None
    long_inputs: Annotated[
        Literal["skip", "truncate"],
        Help("An input of more than --max_length pieces is refused (skip), or cut (truncate)."),
    ] = "skip"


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
