"""A document as one offline HTML file, or as Markdown with its figures beside it."""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import count
from urllib.parse import quote

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from mlhw.analysis.language import Language, Text, phrase, say, sentence, spaced
from mlhw.report.charts.chart import Chart
from mlhw.report.charts.drawing import draw
from mlhw.report.document.outline import Block, Bullets, Code, Document, Figures, Heading, Paragraph
from mlhw.report.tables.comparison_tables import Table
from mlhw.safe_text import for_terminal

# Fewer escapes than `safe_text.for_markdown` makes, since people read and edit this file: inline markup, what starts
# a link or an emoji code, and what starts a block.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&$~#@{}]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)(?<![.,]\d)[.)](?= )")


def html(document: Document, lang: Language) -> str:
    salts = count()

    def svg(chart: Chart, half: bool) -> Markup:
        drawn = draw(chart, lang, "svg", half=half, salt=str(next(salts))).decode()
        opening, _, body = drawn[drawn.index("<svg") :].partition(">")
        box = opening[opening.index("viewBox") :].split('"')[1]
        body = re.sub(r'<g id="[^"]*"', "<g", body)  # Matplotlib numbers its groups alike in every figure
        tag = Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(box, say(chart.title, lang))
        return tag + Markup(body)

    environment = Environment(autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    template = environment.from_string(files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8"))
    functions = {"say": lambda text: say(text, lang), "svg": svg, "caption": _caption}
    return template.render(functions, document=document, blocks=_numbered(document), lang=lang)


def markdown(document: Document, lang: Language, folder: str, data: Sequence[str] = ()) -> tuple[str, dict[str, bytes]]:
    """The text, and the figure files that it expects in `folder`. `data` names further files there to link to."""
    figures: dict[str, bytes] = {}

    def plain(text: Text) -> str:
        return _MARKUP.sub(lambda found: "\\" + found[0], for_terminal(" ".join(say(text, lang).split())))

    def paragraph(block: Paragraph) -> str:
        return f"**{plain(block.lead)}** {plain(block.text)}".rstrip() if block.lead else plain(block.text)

    def image(chart: Chart) -> str:
        name = f"figure-{len(figures) + 1:02}.png"
        figures[name] = draw(chart, lang, "png")
        return f"![{plain(chart.title)}]({quote(folder)}/{name})"

    parts = [f"# {plain(document.title)}", plain(document.subtitle)]
    for block, label in _numbered(document):
        if isinstance(block, Heading):
            parts.append(f"{'#' * block.level} {plain(block.text)}".replace("\\. ", ". ", 1))
        elif isinstance(block, Paragraph):
            parts.append(paragraph(block))
        elif isinstance(block, Bullets):
            parts += [f"**{plain(block.title)}**", "\n".join(f"- {paragraph(item)}" for item in block.items)]
        elif isinstance(block, Table):
            rule = ["---", *("---:" if block.numeric else "---" for _ in block.header[1:])]
            rows = [list(map(plain, block.header)), rule, *(list(map(plain, row)) for row in block.rows)]
            grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            parts += [f"**{plain(label)}** {plain(block.title)}", grid, plain(block.note)]
        elif isinstance(block, Figures):
            parts += [*map(image, block.charts), f"**{plain(label)}** {plain(_caption(block, side_by_side=False))}"]
        else:
            parts.append(_fenced(block))
    if data:
        links = ", ".join(f"[{name}]({quote(folder)}/{name})" for name in data)
        parts.append(f"{plain(phrase('repeat.data'))} {links}")
    return "\n\n".join(part for part in parts if part) + "\n", figures


def _fenced(code: Code) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", code.text))])
    return f"{fence}{code.syntax}\n{code.text.rstrip()}\n{fence}"


def _numbered(document: Document) -> Iterator[tuple[Block, Text]]:
    """Each block with its label, such as "Table 2." or "Figure 3.", if it has one."""
    tables, figures = count(1), count(1)
    for block in document.blocks:
        if isinstance(block, Table):
            yield block, phrase("report.table", n=next(tables))
        else:
            yield block, phrase("report.figure", n=next(figures)) if isinstance(block, Figures) else ""


def _caption(figures: Figures, *, side_by_side: bool = True) -> Text:
    titles: list[Text] = [sentence(chart.title) for chart in figures.charts]
    if len(titles) == 2 and side_by_side:
        titles = [phrase("report.left_right", left=figures.charts[0].title, right=figures.charts[1].title)]
    return spaced([*titles, *figures.notes])
