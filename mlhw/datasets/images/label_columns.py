"""Choose the labels among the columns of a table that describes images, and the column that gives their parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlhw.datasets import labels
from mlhw.datasets.images import parts
from mlhw.datasets.images.parts import Part
from mlhw.datasets.labels import Labels, Target
from mlhw.datasets.prepared import Wanted
from mlhw.datasets.spelling import name_key, natural_order, shown, some
from mlhw.datasets.tables import Table, columns
from mlhw.datasets.tables.prepare_table import TARGET_NAMES

_LABEL_NAMES = (
    *TARGET_NAMES,
    *("class_name", "classname", "label_name", "category", "categoria", "categoría", "breed", "emotion", "dx"),
    *("digit", "class_id", "classid", "label_id", "category_id"),
)


class Choice(NamedTuple):
    values: Target
    column: str | None  # None for one-hot columns
    source: str  # the column or columns, as a phrase
    used: tuple[str, ...]
    evident: bool  # by the column's name or by the one-hot form, rather than a guess
    notes: tuple[str, ...] = ()

    def among(self, targets: Sequence[str]) -> tuple[str, ...]:
        """The columns to offer as the target: this one too, but not the single columns of a one-hot label."""
        if self.column is None:
            return tuple(name for name in targets if name not in self.used)
        return tuple(dict.fromkeys([*targets, self.column]))


def part_column(table: Table, names: Sequence[str]) -> tuple[str, list[Part | None]] | None:
    """A column that holds only names of parts, such as Training and PublicTest, with each row's part."""
    for name in names:
        spellings, positions = table.distinct(name)
        if len(spellings) <= 10:
            found = [parts.part_of(spelling) for spelling in spellings]
            if "train" in found and all(part or not word for part, word in zip(found, spellings, strict=True)):
                return name, [found[position] for position in positions.tolist()]
    return None


def possible_targets(table: Table, names: Sequence[str]) -> list[str]:
    """The columns that hold classes or a quantity."""
    return [name for name in names if columns.could_be_target(name, columns.parse(table, name))]


def choose(table: Table, names: Sequence[str], targets: Sequence[str], wanted: Wanted) -> Choice | None:
    """The column asked for, one named as labels are, one-hot columns, or else the likeliest of `targets`."""
    by_key = {name_key(name): name for name in names}
    named = [by_key[name] for name in _LABEL_NAMES if name in by_key and (name != "y" or len(names) == 1)]
    if wanted.target is not None and (asked := table.find(wanted.target)) in names:
        assert asked is not None
        return _column(table, asked, wanted, evident=asked in named)
    if named:
        return _column(table, named[0], wanted, evident=True)
    if one_hot := _one_hot(table, names):
        return one_hot
    if not targets:
        return None

    def likelihood(name: str) -> tuple[bool, bool]:
        """A few different numbers may be a width, but a few different words are classes."""
        parsed = columns.parse(table, name)
        if wanted.quantity:
            return parsed.words is None, not columns.as_target(parsed).classes
        return parsed.words is not None, bool(columns.as_target(parsed).classes)

    guess = max(targets, key=likelihood)
    choice = _column(table, guess, wanted, evident=False)
    if others := [name for name in targets if name != guess]:
        note = f"No target was chosen, so {shown(guess)} is predicted. It could also be {some(others)}."
        choice = choice._replace(notes=(*choice.notes, note))
    return choice


def _column(table: Table, name: str, wanted: Wanted, *, evident: bool) -> Choice:
    parsed = columns.parse(table, name, as_target=True)
    values = columns.as_target(parsed, quantity=wanted.quantity)
    notes = (*parsed.notes, *labels.remarks_on_markers(values))
    source = shown(name) if name.startswith("column ") else f"the column {shown(name)}"
    return Choice(values, name, source, (name,), evident, notes)


def _one_hot(table: Table, names: Sequence[str]) -> Choice | None:
    """Columns of 0 and 1 of which nearly every row marks exactly one. Any other row has no label."""
    marks = {}
    for name in sorted(names, key=lambda name: natural_order(name_key(name))):
        parsed = columns.parse(table, name)
        if parsed.numbers is not None and np.isin(np.nan_to_num(parsed.numbers), (0, 1)).all():
            marks[name] = parsed.numbers == 1
        elif parsed.words is not None and {word.lower() for word in parsed.words.classes} == {"false", "true"}:
            marks[name] = parsed.words.y == 1
    marks = {name: marked for name, marked in marks.items() if marked.any()}
    if len(marks) < 2:
        return None
    matrix = np.column_stack(list(marks.values()))
    single = matrix.sum(axis=1) == 1
    if single.mean() < 0.9:
        return None
    classes = Labels(tuple(marks), np.where(single, matrix.argmax(axis=1), -1))
    return Choice(classes, None, f"the one-hot columns {some(list(marks), 4)}", tuple(marks), evident=True)
