"""What a command gains as a function: it needs no output folder, and returns `Results`."""

import functools
import inspect
import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, as_written
from bert_attn_jax.results.common import Format
from bert_attn_jax.runs.ownership import read_record, remove_work
from bert_attn_jax.settings.base import takes

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from bert_attn_jax.report.notebook import Exhibits

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
# Names such as 01 and 1.10, which as numbers would be the same as 1 and 1.1.
_NO_NUMBER_OF_OURS = r"0\d[\d.]*|\d+\.\d+0"


class Results(dict[str, Any]):
    """What a command returns: the dict of its JSON, with its tables and figures.

    In a notebook it shows its findings, its first figure and its first table. It holds all that it
    needs, so a later run in the same folder does not change it.

    Attributes:
        output_dir: where the run's files are. If none was given, that is a temporary folder, which
            lasts as long as this object.

    Example:
        results = analyze(sentences)
        results["surface"]["sep"], results.frame("surface")
    """

    output_dir: str
    _by_name: Mapping[str, Any]
    _examples: Mapping[str, Any]
    _csv: Mapping[str, bytes]

    def frame(self, name: str) -> "DataFrame":
        """NAME.csv. Only an empty cell is missing, so the words "NA" and "null" stay words."""
        import pandas

        if (content := self._csv.get(name.removesuffix(".csv"))) is None:
            raise BertAttnError(
                f"these results have no table {name!r}. They have: {', '.join(self._csv) or 'none'}"
            )
        read = functools.partial(
            pandas.read_csv, keep_default_na=False, na_values=[""], low_memory=False
        )
        cells = read(io.BytesIO(content), dtype=str).fillna("")
        names = [name for name in cells if cells[name].str.fullmatch(_NO_NUMBER_OF_OURS).any()]
        frame = read(io.BytesIO(content), dtype=dict.fromkeys(names, str))
        for column in frame.select_dtypes(exclude=["number", "bool"]):
            frame[column] = frame[column].map(as_written)
        return frame.rename(columns=as_written)

    def figure(self, name: str) -> "Figure":
        """The report's figure of this name, as a matplotlib figure to change or to `savefig`."""
        return self._exhibits().figure(name)

    def latex(self, name: str) -> str:
        """The report's table of this name, as a booktabs tabular."""
        return self._exhibits().latex(name)

    def _exhibits(self) -> "Exhibits":
        # Matplotlib takes a second to import.
        from bert_attn_jax.report.notebook import Exhibits

        return Exhibits(self._by_name, self._examples)

    def _repr_html_(self) -> str:
        return self._exhibits().html(list(self._csv))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """The whole dict would be saved in the notebook, and may be megabytes."""
        lines = [f"{one.title}: {one.finding}" for one in self._exhibits().sections]
        printer.text("\n".join([*lines, f"Keys: {', '.join(self)}"]))


def gives_results(
    settings: Callable[Arguments, Any],
    format_: Format[Any] | None = None,
    kind: type[Results] = Results,
) -> Callable[[Callable[..., Any]], Callable[Arguments, Results]]:
    """`takes`, for a command that returns a result of this format, or else results by name."""

    def decorate(function: Callable[..., Any]) -> Callable[Arguments, Results]:
        def results_of(content: dict[str, Any], folder: Folder) -> Results:
            results = kind(content)
            results.output_dir = folder.path
            results._by_name = {format_.name: content} if format_ else content
            # Another host of the job wrote them, and this one may not see them yet.
            files = list(filter(folder.exists, _written(folder, function.__name__)))
            results._csv = {n[:-4]: folder.read_bytes(n) for n in files if n.endswith(".csv")}
            shown = [name[:-5] for name in files if name.endswith("_examples.json")]
            results._examples = {name: folder.read_json(f"{name}.json") for name in shown}
            return results

        return _in_any_folder(takes(settings)(function), results_of)

    return decorate


def _written(folder: Folder, command: str) -> list[str]:
    # The demo's run is one of analyze.
    return read_record(folder, "analyze" if command == "demo" else command)["files"]


def in_any_folder(command: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Without `output_dir`, the command runs in a folder that lasts as long as what it returns."""
    return _in_any_folder(command, lambda returned, _: returned)


def _in_any_folder(
    command: Callable[Arguments, Any], finish: Callable[[Any, Folder], Returned]
) -> Callable[Arguments, Returned]:
    signature = inspect.signature(command)

    @functools.wraps(command)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{command.__name__}() {error}") from None
        run = cast(Any, command)
        if (
            path := given.get("output_dir", signature.parameters["output_dir"].default)
        ) is not None:
            return finish(run(**given), Folder(path))
        folder = Folder(tempfile.mkdtemp(prefix="bert-attn-"))
        # Nobody would open the report, and a job's other processes have other folders.
        unless_asked = {
            key: False for key in ("report", "distributed") if key in signature.parameters
        }
        try:
            returned = finish(run(**unless_asked | given | {"output_dir": folder.path}), folder)
        except BaseException:
            _remove(folder.path, os.getpid())
            raise
        folder.remove("features")
        remove_work(folder, f"{command.__name__}.work")
        weakref.finalize(returned, _remove, folder.path, os.getpid())
        return returned

    call.__wrapped__ = cast(Any, command).__wrapped__
    return call


def _remove(path: str, owner: int) -> None:
    # A forked process that exits must leave the folder to its parent.
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)
