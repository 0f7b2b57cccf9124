import pytest

from mlhw.analysis.language import say
from mlhw.analysis.scores.classes import class_results, lowest_recall_first
from mlhw.analysis.scores.guessing import guessing_doubt, standing
from mlhw.errors import InputError
from mlhw.events import decode
from mlhw.report.tables.comparison_tables import results
from tests.analysis.made_up import classifier, only, regression, run


@pytest.mark.parametrize(
    ("confusion", "said"),
    [
        ([[90, 0], [10, 0]], "No better than guessing: this model reaches 90.0%, and always guessing the commonest"),
        ([[70, 20], [5, 5]], "No better than guessing: this model reaches 75.0%"),
        ([[90, 0], [7, 3]], "Not clearly better than guessing: this model reaches 93.0%"),
        ([[900, 0], [70, 30]], None),
    ],
)
def test_a_lead_over_the_commonest_class_counts_only_beyond_luck(confusion, said):
    made = classifier(confusion)
    assert made.baseline_accuracy == 0.9
    assert standing(made).beats_guessing is (said is None)
    assert str(guessing_doubt(made)).startswith(said or "None")


@pytest.mark.parametrize(
    ("r2", "said"), [(-0.25, "No better"), (0, "No better"), (0.005, "Not clearly"), (0.1, "None")]
)
def test_a_regression_is_set_against_guessing_the_mean(r2, said):
    assert str(guessing_doubt(regression(r2=r2))).startswith(said)


def test_nothing_is_said_while_a_run_trains_or_where_the_classes_were_not_counted():
    assert standing(classifier([[9, 0], [1, 0]]).but(status="running")) is None
    assert standing(run(accuracy=0.01)) is None


def test_a_comparison_gives_the_guess_beside_the_accuracy_and_warns_of_a_model_that_is_no_better():
    found = only([classifier([[90, 0], [10, 0]]), classifier([[90, 0], [10, 0]], device="cuda", times=(0.1,) * 3)])
    assert "Accuracy agrees (90.0% on both). Always guessing the commonest class gives 90.0%." in map(
        str, found.support
    )
    assert [caution.code for caution in found.unfair] == ["guessing", "guessing"]
    assert say(found.unfair[0].text, "es").startswith("No supera a adivinar: CPU alcanza el 90,0")
    assert "Read the warnings" in str(found.advice)
    table = results(found.series)
    assert dict(zip(map(str, table.header), map(str, table.rows[0]), strict=True))["Guessing"] == "90.0%"


def test_each_class_has_its_recall_and_its_commonest_mistake():
    found = class_results(classifier([[3, 1, 0], [0, 0, 0], [1, 2, 1]], ["a", "untested", "c"]))
    assert [(one.name, one.recall, one.taken_for) for one in lowest_recall_first(found)] == [
        ("c", 0.25, "untested"),
        ("a", 0.75, "untested"),
        ("untested", None, None),
    ]


@pytest.mark.parametrize("matrix", [b"[[1,2],[3]]", b"[[1,2]]", b"[[-1]]"])
def test_a_log_with_an_impossible_matrix_is_damaged(matrix):
    with pytest.raises(InputError):
        decode(b'{"type":"outcome","confusion":%b}' % matrix)
