"""Settings of `export` and `extract_attention`, which write the 2019 tools' files."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from bert_attn_jax.settings.base import Help, PathLike, Settings
from bert_attn_jax.settings.common import ModelSource, ShowProgress


@dataclass(frozen=True)
class ExportSettings(Settings):
    folder: Annotated[
        PathLike, Help("The output folder of extract; for distances, that of analyze will do too.")
    ]
    output: Annotated[PathLike, Help("The file to write.")]
    _: KW_ONLY
    format: Annotated[
        Literal["auto", "pickle", "distances", "hdf5"],
        Help(
            "Clark et al.'s pickle of attention maps, their pickle of head distances, or Hewitt's"
            " HDF5 of word vectors. By default, hdf5 for a file named *.hdf5 or *.h5, distances"
            " for *distances.pkl, and otherwise pickle."
        ),
    ] = "auto"
    smoothed_sum: Annotated[
        bool,
        Help(
            "Sum the distances over all tokens after mixing in a little uniform attention, as"
            " Clark et al.'s script does, instead of taking their mean. Needs a store."
        ),
    ] = False
    partial: Annotated[
        bool, Help("Write HDF5 even though some sentences were skipped or truncated.")
    ] = False
    overwrite: Annotated[bool, Help("Replace the file if it exists.")] = False
    progress: ShowProgress = True


@dataclass(frozen=True)
class ExtractAttentionSettings(Settings):
    preprocessed_data_file: Annotated[
        PathLike, Help("A JSON list of objects with text, words or tokens; or another corpus file.")
    ]
    bert_dir: Annotated[ModelSource, Help("A Hugging Face model's name, or a folder.")]
    _: KW_ONLY
    max_sequence_length: Annotated[
        int,
        Help("Inputs with more pieces, special ones included, are left out and listed.", minimum=3),
    ] = 128
    batch_size: Annotated[
        int | None,
        Help(
            "A batch holds as many pieces as this many inputs of the greatest length. By default,"
            " what suits the device.",
            minimum=1,
        ),
    ] = None
    cased: Annotated[bool, Help("Don't lower-case the input of a BERT model.")] = False
    word_level: Annotated[bool, Help("A row for each word instead of each piece.")] = False
    progress: ShowProgress = True
