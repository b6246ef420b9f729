"""`export`: a store or an analysis → a file that the 2019 tools read."""

from bert_attn_jax.compat.hewitt import write_treebank, write_vectors
from bert_attn_jax.compat.output import OutputFile
from bert_attn_jax.compat.pickles import write_attention, write_distances
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.compat import ExportSettings
from bert_attn_jax.store.store import Store


@takes(ExportSettings)
def export(settings: ExportSettings) -> str:
    """Writes a file for Clark et al.'s notebooks or for Hewitt's probes. Returns its path.

    That is a pickle of examples with their attention (Clark et al. 2019), a pickle of the
    `[head, head]` Jensen-Shannon divergences, or HDF5 with `[layer, word, dim]` vectors for each
    sentence (Hewitt and Manning 2019), beside a treebank that has a row for each vector.

    Example:
        >>> export("runs/dev", "dev_attn.pkl")
        'dev_attn.pkl'
    """
    folder, output = Folder(settings.folder), OutputFile(settings.output)
    format_ = _format_by_name(output.name) if settings.format == "auto" else settings.format
    for flag, needed in (("smoothed_sum", "distances"), ("partial", "hdf5")):
        if getattr(settings, flag) and format_ != needed:
            raise BertAttnError(f"--{flag} goes with --format={needed}, but this is {format_}")
    if output.exists() and not settings.overwrite:
        raise BertAttnError(f"{output.path} exists. Choose another --output, or pass --overwrite")
    write = {"pickle": write_attention, "distances": write_distances, "hdf5": write_vectors}[
        format_
    ]
    with output.create() as file:
        write(folder, settings, file)
    if format_ == "hdf5":
        write_treebank(Store(folder), OutputFile(f"{output.path}.conllu", owner="export"))
    return output.path


def _format_by_name(name: str) -> str:
    if name.lower().endswith((".hdf5", ".h5")):
        return "hdf5"
    return "distances" if name.lower().endswith("distances.pkl") else "pickle"
