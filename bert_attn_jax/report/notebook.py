"""The figures and tables of results that are in memory, and their summary in a notebook."""

import base64
from collections.abc import Mapping
from typing import Any, TypeVar

from markupsafe import Markup

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.report.blocks import Figure, Note, Section, Table, unfolded
from bert_attn_jax.report.document import table_html
from bert_attn_jax.report.drawing import Canvas, drawn, render
from bert_attn_jax.report.latex import table_latex
from bert_attn_jax.report.results import Results, section_module

Kind = TypeVar("Kind", Figure, Table)


class Exhibits:
    """What a report of these results alone would show."""

    def __init__(self, by_name: Mapping[str, Any], examples: Mapping[str, Any]) -> None:
        self._results = Results(dict(by_name), dict(examples))
        self.sections: list[Section] = [
            section_module(name).section(result, self._results) for name, result in by_name.items()
        ]

    def figure(self, name: str) -> Canvas:
        return drawn(self._find(Figure, name).draw)

    def latex(self, name: str) -> str:
        return table_latex(self._find(Table, name))

    def html(self, frames: list[str]) -> str:
        """Each section's finding and cautions, with its first figure and its first table."""
        parts = []
        for section, result in zip(self.sections, self._results.by_name.values(), strict=True):
            parts.append(Markup("<h4>{}</h4><p>{}</p>").format(section.title, section.finding))
            doubts = [block.text for block in section.blocks if isinstance(block, Note)]
            doubts += result.get("cautions", [])
            doubts += [
                f"{step}: skipped {count:,}: {reason}"
                for step, counts in result.get("skipped_inputs", {}).items()
                for reason, count in counts.items()
            ]
            parts += [Markup("<p><b>Note.</b> {}</p>").format(text) for text in doubts]
            for figure in _named(Figure, section)[:1]:
                svg = base64.b64encode(render(figure.draw, ["svg"])["svg"]).decode()
                image = Markup('<img alt="{}" src="data:image/svg+xml;base64,{}"><p>{}</p>')
                parts.append(image.format(figure.title, svg, figure.caption))
            parts += [table_html(table, linked=False) for table in _named(Table, section)[:1]]
        offered = {"frame": frames, "figure": self._names(Figure), "latex": self._names(Table)}
        for method, names in offered.items():
            line = Markup("<div><small><code>.{}(name)</code>: {}</small></div>")
            parts += [line.format(method, ", ".join(names))] * bool(names)
        return str(Markup("\n").join(parts))

    def _names(self, kind: type[Kind]) -> list[str]:
        return [block.name for section in self.sections for block in _named(kind, section)]

    def _find(self, kind: type[Kind], name: str) -> Kind:
        for section in self.sections:
            for block in _named(kind, section):
                if block.name == name:
                    return block
        raise BertAttnError(
            f"these results have no {kind.__name__.lower()} {name!r}. They have:"
            f" {', '.join(self._names(kind)) or 'none'}"
        )


def _named(kind: type[Kind], section: Section) -> list[Kind]:
    return [one for one in unfolded(section.blocks) if isinstance(one, kind) and one.name]
