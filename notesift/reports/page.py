"""A report as one HTML file that loads nothing, runs nothing, and shows all text as text."""

import base64
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import jinja2
from matplotlib.figure import Figure

from notesift.reports.cells import Table, format_table, format_value
from notesift.reports.figures import render_svg, stack_panels
from notesift.reports.wording import Sentence, describe_settings

_PIXELS_PER_INCH = 96
_MIN_SCALE = 0.8
"""A plot scrolls instead of shrinking below this scale, at which its text is about 10 px."""


class Page:
    """Add blocks in reading order, then `write_html`. Each method returns the page."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self.title, self.subtitle = title, subtitle
        self._blocks: list[dict[str, Any]] = []

    def add_heading(self, text: str) -> Self:
        return self._add_block("heading", text=text)

    def add_text(self, text: str) -> Self:
        return self._add_block("text", text=text)

    def add_callout(self, text: str) -> Self:
        """The finding, or a caution, that no reader should miss."""
        return self._add_block("callout", text=text)

    def add_bullets(self, lines: Iterable[str]) -> Self:
        return self._add_block("bullets", lines=list(lines))

    def add_facts(self, facts: Mapping[str, object]) -> Self:
        """A row of headline values, each under its name."""
        return self._add_block("facts", facts={name: format_value(value) for name, value in facts.items()})

    def add_table(
        self,
        table: Table,
        caption: str = "",
        *,
        formats: Mapping[str, str] | None = None,
        headings: Mapping[str, str] | None = None,
        limit: int | None = 200,
    ) -> Self:
        """`formats` and `headings` are those of `format_table`. Rows past `limit` are counted, not shown."""
        return self._add_block("table", table=format_table(table, formats, limit, headings), caption=caption)

    def add_figure(self, figure: Figure, caption: str) -> Self:
        """Embed `figure` as it is for wide screens, and after `stack_panels`, which modifies it, for narrow ones."""
        wide = _encode_figure(figure)
        narrow = _encode_figure(figure) if stack_panels(figure) else None
        return self._add_block("figure", wide=wide, narrow=narrow, caption=caption)

    def add_method(
        self,
        settings: Mapping[str, object],
        sentences: Mapping[str, Sentence] | None = None,
        remarks: Iterable[str] = (),
    ) -> Self:
        """Add the section "Method": the result of `describe_settings`, then `remarks`."""
        return self.add_heading("Method").add_bullets([*describe_settings(settings, sentences), *remarks])

    def render_html(self) -> str:
        source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        template: jinja2.Template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        return template.render(title=self.title, subtitle=self.subtitle, blocks=self._blocks)

    def write_html(self, path: Path) -> None:
        path.write_text(self.render_html(), encoding="utf-8", errors="replace")

    def _add_block(self, kind: str, **content: object) -> Self:
        self._blocks.append({"kind": kind, **content})
        return self


def _encode_figure(figure: Figure) -> dict[str, object]:
    min_width = round(figure.get_figwidth() * _PIXELS_PER_INCH * _MIN_SCALE)
    return {"data": base64.b64encode(render_svg(figure)).decode(), "min_width": min_width}
