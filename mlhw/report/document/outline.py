"""The blocks of a report, before it is put into a language and a file format."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlhw.analysis.language import Text
from mlhw.report.charts.chart import Chart
from mlhw.report.tables.comparison_tables import Table


@dataclass(frozen=True)
class Heading:
    text: Text
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: Text = ""
    lead: Text = ""  # set in bold, before the text


@dataclass(frozen=True)
class Bullets:
    items: tuple[Paragraph, ...]
    title: Text = ""
    tone: str = "plain"  # or "summary", or "warning": a box in HTML


@dataclass(frozen=True)
class Figures:
    """One chart across the page, or two side by side."""

    charts: tuple[Chart, ...]
    notes: Sequence[Text] = ()


@dataclass(frozen=True)
class Code:
    text: str
    syntax: str = "sh"


Block = Heading | Paragraph | Bullets | Table | Figures | Code


@dataclass(frozen=True)
class Document:
    title: Text
    subtitle: Text
    blocks: tuple[Block, ...]
