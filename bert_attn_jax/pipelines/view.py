"""One input → a page of all its heads, or a figure of one."""

import itertools
import os

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.report.viewer import corpus
from bert_attn_jax.report.viewer.inputs import Viewed, viewed_input
from bert_attn_jax.report.viewer.maps import Display, SentenceMaps
from bert_attn_jax.report.viewer.view import AttentionView, format_of
from bert_attn_jax.results.record import RECORD_SUFFIX
from bert_attn_jax.runs.ownership import is_our_page, read_record
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.pages import ViewSettings


@takes(ViewSettings)
def view(settings: ViewSettings) -> AttentionView:
    """One input's attention. It shows inline in a notebook, and `.save(path)` writes a file.

    Nothing is written unless `output` or `output_dir` is given.

    Example:
        ```python
        view("The keys to the cabinet are on the table.", head="8-11").save("head.pdf")
        ```
    """
    wants_files = settings.output is not None or settings.output_dir is not None
    return write_view(settings, output_paths(settings) if wants_files else [])


def write_view(settings: ViewSettings, paths: list[str]) -> AttentionView:
    viewed = viewed_input(settings)
    result = AttentionView(
        viewed.maps,
        _display(settings, viewed.maps),
        corpus=_read_analysis(Folder(settings.analysis), viewed) if settings.analysis else None,
        max_megabytes=settings.max_megabytes,
    )
    for path in paths:
        result.save(path)
    return result


def output_paths(settings: ViewSettings) -> list[str]:
    """The files to write. It refuses, before any work, what could not be written."""
    folder = os.fspath(settings.output_dir or "")

    def placed(name: str) -> str:
        name = os.path.expanduser(name)
        return name if "://" in name else os.path.join(folder, name)

    def is_taken(path: str) -> bool:
        parent, name = os.path.split(path)
        where = Folder(parent or ".")
        # Only a file that was named may be somebody else's and still be replaced.
        may_go = settings.overwrite and (settings.output or is_our_page(where, name))
        return not may_go and where.exists(name)

    if not settings.output:
        numbered = (f"view-{number}.html" for number in itertools.count(2))
        paths = map(placed, itertools.chain(["view.html"], numbered))
        return [next(path for path in paths if not is_taken(path))]
    chosen = [placed(name) for name in dict.fromkeys(map(str, settings.output))]  # type: ignore[arg-type]
    for path in chosen:
        format_of(path)
        if is_taken(path):
            raise BertAttnError(f"{path} exists. Choose another --output, or pass --overwrite")
    return chosen


def _display(settings: ViewSettings, maps: SentenceMaps) -> Display:
    level = settings.level or ("word" if maps.tree or "token" not in maps.axes else "token")
    if level not in maps.axes:
        raise BertAttnError("this store has maps between words only. Leave out --level=token")
    if settings.weighting not in maps.weightings:
        raise BertAttnError(
            "a store has no value norms. For --weighting=norm, give the corpus itself as --input"
        )
    if settings.head is not None:
        head = maps.index_of(str(settings.head))
    else:
        head = maps.best_parser(settings.weighting) if maps.tree else (0, 0)
    return Display(
        head, level, settings.weighting, settings.special_tokens, settings.arcs, settings.figure
    )


def _read_analysis(folder: Folder, viewed: Viewed) -> corpus.Corpus:
    record_name = "analyze" + RECORD_SUFFIX
    if not folder.exists(record_name):
        raise BertAttnError(
            f"--analysis: {folder} has no {record_name}. Give the --output_dir of bert-attn analyze"
        )
    record = read_record(folder, "analyze")
    if record["status"] != "complete":
        raise BertAttnError(f"the analysis in {folder} is unfinished. Run it again to finish it")
    viewed.require_model(record["model"], f"the analysis in {folder}")
    results = {one.name: one.read(folder) for one in corpus.FORMATS if one.file in record["files"]}
    if not results:
        raise BertAttnError(
            f"{folder} says nothing of single heads. Analyze with one of"
            f" --analyses={','.join(one.name for one in corpus.FORMATS)}"
        )
    names = [os.path.basename(file["path"]) for file in record["inputs"]["input"]]
    more = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return corpus.Corpus(names[0] + more, results)
