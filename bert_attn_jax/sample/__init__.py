"""The small English corpus, with trees and coreference, that `bert-attn demo` reads."""

from pathlib import Path

SAMPLE_PATH: Path = Path(__file__).with_name("sample.conllu")

SAMPLE_NOTICE: str = (
    "The bundled sample was written and labelled by a language model (model-labelled), "
    "is unchecked by people, and is too small to draw conclusions from."
)
