from mlhw.report.charts.outcome_figures import confusion, predicted_against_true
from tests.analysis.made_up import classifier, regression


def test_a_row_is_a_true_class_with_its_recall_and_names_stay_text():
    figure = confusion(classifier([[3, 1], [2, 2]], ["<b>$x$</b>", "long " * 30 + "end"]))
    assert [list(row) for row in figure.data[0].text] == [["3", "1"], ["2", "2"]]
    assert [note.text for note in figure.layout.annotations[:2]] == ["75.0%", "50.0%"]
    assert figure.layout.yaxis.ticktext == ("&lt;b&gt;&#36;x&#36;&lt;/b&gt;", "long long long …g long long end")


def test_names_that_look_alike_once_shortened_are_numbered():
    figure = confusion(classifier([[3, 1], [2, 2]], [f"{'a' * 20}{middle}{'z' * 20}" for middle in "xy"]))
    assert [label[-5:] for label in figure.layout.xaxis.ticktext] == ["z (1)", "z (2)"]


def test_of_a_hundred_classes_the_worst_are_drawn_and_no_sample_of_theirs_is_lost():
    matrix = [[0] * 100 for _ in range(100)]
    for true in range(100):
        matrix[true][true] = 100 - true
        matrix[true][0] += true
    figure = confusion(classifier(matrix))
    assert figure.layout.yaxis.ticktext == tuple(f"c{number}" for number in range(99, 79, -1))
    assert figure.layout.xaxis.ticktext[-1] == "(any other)"
    assert [sum(int(cell or 0) for cell in row) for row in figure.data[0].text] == [100] * 20


def test_predictions_are_drawn_against_the_true_values_with_the_diagonal():
    points, exact = predicted_against_true(regression()).data
    assert (points.x, points.y) == ((1, 2, -3), (1.5, 1.75, -2))
    assert exact.x == exact.y == (-3, 2)
