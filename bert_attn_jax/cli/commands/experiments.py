"""The commands that test heads: by removing them, between models, and between conditions."""

from typing import TYPE_CHECKING

from bert_attn_jax.cli.command import command, print_table, printable
from bert_attn_jax.files import Folder
from bert_attn_jax.settings.experiments import AblateSettings, CompareSettings, ContrastSettings

if TYPE_CHECKING:
    from bert_attn_jax.results.ablation import AblationResult
    from bert_attn_jax.results.comparison import CompareResult
    from bert_attn_jax.results.contrast import ContrastResult
    from bert_attn_jax.results.rows import Printed


@command(
    AblateSettings,
    summary="Measure which heads the model needs. The change in loss without each head, or without"
    " a set of them beside random sets, with the gradient's estimate and a pruning curve.",
    example="bert-attn ablate --input=dev.conllu --max_inputs=200 --output_dir=out\n"
    "bert-attn ablate --input=dev.conllu --method=gradient --remove=8-10 --output_dir=out\n"
    "bert-attn ablate --model=./tuned --input=dev.tsv --label_column=label --prune"
    " --output_dir=out",
    shards=True,
)
def ablate(result: "AblationResult", settings: AblateSettings) -> None:
    from bert_attn_jax.results.ablation import printed

    _show(printed(result), result.get("notice"), settings)


@command(
    CompareSettings,
    summary="Measure what training changed in each head. Its divergence from the first model's, and"
    " paired differences of the surface and syntax scores, for two models or many checkpoints.",
    example="bert-attn compare --models=google-bert/bert-base-uncased,./tuned --input=dev.conllu"
    " --output_dir=out\n"
    "bert-attn compare --models='run/checkpoint-*' --input=dev.conllu --output_dir=out",
    shards=True,
)
def compare(result: "CompareResult", settings: CompareSettings) -> None:
    from bert_attn_jax.results.comparison import printed

    _show(printed(result), result.get("notice"), settings)


@command(
    ContrastSettings,
    summary="Test which heads respond to a manipulation. Each row of a table names a text, a source"
    " word, a target word, a condition and an item.",
    example="bert-attn contrast --input=stimuli.csv --output_dir=out\n"
    "bert-attn contrast --input=gap-development.tsv --source_column=Pronoun --target_column=A"
    " --condition_column=A-coref --output_dir=out",
    shards=True,
)
def contrast(result: "ContrastResult", settings: ContrastSettings) -> None:
    from bert_attn_jax.results.contrast import printed

    _show(printed(result), result.get("notice"), settings)


def _show(
    table: "Printed",
    notice: str | None,
    settings: AblateSettings | CompareSettings | ContrastSettings,
) -> None:
    print(printable(table.heading))
    print_table([printable(name) for name in table.columns], table.rows)
    for note in filter(None, [*table.notes, notice]):
        print(printable(note.replace("\N{NO-BREAK SPACE}", " ")))
    folder = Folder(settings.output_dir)
    print(
        f"\nReport: {folder.path_of('report.html')}" if settings.report else f"\nResults: {folder}"
    )
