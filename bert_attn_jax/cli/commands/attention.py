"""The commands that analyze, store and show attention."""

from typing import TYPE_CHECKING, Any

from bert_attn_jax.cli.command import command, print_table, printable
from bert_attn_jax.files import Folder, readable_size
from bert_attn_jax.settings.attention import AnalyzeSettings, DemoSettings, ExtractSettings
from bert_attn_jax.settings.pages import ViewSettings

if TYPE_CHECKING:
    from bert_attn_jax.store.store import Store


@command(
    AnalyzeSettings,
    summary="Measure what each head attends to over a corpus. Surface statistics, distances"
    " between heads, syntax, coreference, gradient importance and induction heads, with figures and"
    " a report.",
    example="bert-attn analyze --input=dev.conllu --output_dir=out\n"
    "bert-attn analyze --analyses=patterns --model=openai-community/gpt2 --output_dir=out",
    shards=True,
)
def analyze(results: dict[str, Any], settings: AnalyzeSettings | DemoSettings) -> None:
    from bert_attn_jax.analyses.analysis import analysis_named
    from bert_attn_jax.results.wording import mask_notes

    for name, result in results.items():
        heading, columns, rows, notes = analysis_named(name).printed(result)
        print(printable(heading))
        print_table(columns, rows)
        print(*notes, "", sep="\n")
    first = next(iter(results.values()))
    for note in filter(None, [*mask_notes(first), first.get("notice")]):
        print(printable(note))
    folder = Folder(settings.output_dir)
    print(f"Report: {folder.path_of('report.html')}" if settings.report else f"Results: {folder}")


@command(
    DemoSettings,
    summary="Run the papers' attention analyses on a small bundled sample, and write a report. The"
    " sample is model-labelled, and too small to draw conclusions from.",
    example="bert-attn demo",
)
def demo(results: dict[str, Any], settings: DemoSettings) -> None:
    analyze(results, settings)


@command(
    ExtractSettings,
    summary="Store a corpus's attention maps and hidden states.",
    example="bert-attn extract --input=dev.conllu --level=word --output_dir=out",
    shards=True,
)
def extract(store: "Store", settings: ExtractSettings) -> None:
    size, pieces = readable_size(store.manifest["bytes"]), store.manifest["pieces"]
    print(f"Stored {len(store):,} items ({pieces:,} tokens, {size}). In Python:")
    print(f"  store = bert_attn_jax.open_store({store.path!r})")


def _view(settings: ViewSettings) -> tuple[str, list[str]]:
    """Unlike the function, it always writes a file."""
    from bert_attn_jax.pipelines.view import output_paths, write_view

    paths = output_paths(settings)
    return write_view(settings, paths).head, paths


@command(
    ViewSettings,
    summary="Look at one input's attention, head by head. Writes a page that needs no server, or a"
    " figure of one head.",
    example='bert-attn view "The keys to the cabinet are on the table."\n'
    "bert-attn view --input=dev.conllu --item=12 --head=8-10 --output=page.html,head.pdf",
    positional=("text", "pair"),
    pipeline=_view,
)
def view(written: tuple[str, list[str]], settings: ViewSettings) -> None:
    head, paths = written
    for path in paths:
        what = "Page, for a browser" if path.lower().endswith(".html") else f"Head {head}"
        print(f"{what}: {printable(path)}")
