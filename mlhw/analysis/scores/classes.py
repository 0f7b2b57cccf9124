"""How a classifier did on each class, from its confusion matrix."""

from typing import NamedTuple

from mlhw.results import Run


class ClassResult(NamedTuple):
    number: int  # of its row and its column in the matrix
    name: str
    n_test: int
    recall: float | None  # the share of its test samples that were recognised; None if it has none
    taken_for: str | None  # the class that it was most often mistaken for


def class_results(run: Run) -> list[ClassResult]:
    """A result for each class, in the matrix's order. Empty if the run has no matrix."""
    rows = run.confusion or ()
    names = run.setup.data.classes if run.setup and run.setup.data else ()
    if len(names) != len(rows):
        names = tuple(map(str, range(len(rows))))
    results = []
    for number, row in enumerate(rows):
        mistakes = [other for other, count in enumerate(row) if count and other != number]
        taken_for = names[max(mistakes, key=row.__getitem__)] if mistakes else None
        recall = row[number] / sum(row) if sum(row) else None
        results.append(ClassResult(number, names[number], sum(row), recall, taken_for))
    return results


def lowest_recall_first(results: list[ClassResult]) -> list[ClassResult]:
    """The classes from the least recognised to the most, and then those without a test sample."""
    return sorted(results, key=lambda one: (one.recall is None, one.recall or 0, -one.n_test))
