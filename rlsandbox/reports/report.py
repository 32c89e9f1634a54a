"""A study's findings as one self-contained page, and as figures and tables for a paper."""

import base64
import io
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.records.files import file_name, write_whole
from rlsandbox.records.manifest import LaunchEntry
from rlsandbox.reports import formatting

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARK = "Written by rlsandbox, which will replace it."


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    figure: "Figure"


@dataclass(frozen=True)
class ReportTable:
    heading: str
    caption: str
    cells: pd.DataFrame


@dataclass(frozen=True)
class Exhibit:
    kind: str
    name: str
    content: bytes
    """An image as JPEG, a sound as MP3, or a text."""

    @property
    def for_page(self) -> str:
        return (self.content if self.kind == "text" else base64.b64encode(self.content)).decode()


@dataclass(frozen=True)
class Gallery:
    heading: str
    caption: str
    cards: list[tuple[list[Exhibit], str]]
    """A row's items, and what is to be said of it."""


@dataclass
class Report:
    title: str
    verdict: list[str]
    tables: list[ReportTable]
    """The first is the study's main table."""
    charts: list[Chart] = field(default_factory=list)
    settings: list[tuple[str, str]] = field(default_factory=list)
    launches: list[LaunchEntry] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)

    def _write_page(self, folder: Path) -> Path:
        import jinja2

        templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
        images = [base64.b64encode(rendered(chart.figure, "png", dpi=130)).decode() for chart in self.charts]
        page = templates.get_template("report.html.jinja").render(report=self, images=images, mark=_MARK)
        write_whole(folder / "report.html", page)
        return folder / "report.html"

    def write(self, folder: Path, *, for_papers: bool) -> Path:
        """Figures and tables that an earlier report wrote are renewed too: they must not outlive their results."""
        for_papers = for_papers or _is_ours(folder / "table.md")
        names = ["report.html", *(["table.md", "table.tex"] if for_papers else [])]
        foreign = [name for name in names if (folder / name).exists() and not _is_ours(folder / name)]
        if for_papers and not _is_ours(folder / "table.md"):
            figures = [f"figures/{file_name(chart.name)}.{kind}" for chart in self.charts for kind in ("png", "pdf")]
            foreign += [name for name in figures if (folder / name).exists()]
        if foreign or folder.is_file():
            raise InputError(
                f"rlsandbox did not write {folder.joinpath(*foreign[:1])}. Move it, or choose another folder."
            )
        folder.mkdir(parents=True, exist_ok=True)
        if for_papers:
            self._write_for_papers(folder)
        return self._write_page(folder)

    def _write_for_papers(self, folder: Path) -> None:
        write_whole(folder / "table.md", f"{formatting.to_markdown(self.tables[0].cells)}\n<!-- {_MARK} -->\n")
        write_whole(folder / "table.tex", f"{formatting.to_latex(self.tables[0].cells)}% {_MARK}\n")
        (folder / "figures").mkdir(exist_ok=True)
        names: list[str] = []
        for chart in self.charts:
            names.append(file_name(chart.name, names))
            for kind in ("png", "pdf"):
                write_whole(folder / "figures" / f"{names[-1]}.{kind}", rendered(chart.figure, kind, dpi=200))


def _is_ours(path: Path) -> bool:
    return path.is_file() and _MARK.encode() in path.read_bytes()


def rendered(figure: "Figure", kind: str, dpi: int) -> bytes:
    import matplotlib

    buffer = io.BytesIO()
    # Publishers refuse Type 3 fonts, and a date would make equal figures differ.
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=kind, dpi=dpi, metadata={"CreationDate": None} if kind == "pdf" else None)
    return buffer.getvalue()
