from mlhw.store import runs
from tests.analysis.made_up import classifier, regression
from tests.app.pages import named, text_of


def test_a_classifiers_page_sets_it_beside_guessing_and_lists_many_classes(open_page):
    (made,) = runs.add([classifier([[1] + [0] * 29] * 30)])
    app = open_page("run", id=made.id)
    assert named(app.metric, "Best accuracy").delta == "Guessing: 3.3%"
    assert "No better than guessing" in text_of(app) and "20 classes with the lowest recall, out of 30" in text_of(app)
    assert list(app.dataframe[0].value["Recall"]) == [0] * 29 + [1]


def test_a_warning_on_the_data_stays_with_the_result(open_page):
    made = classifier([[9, 0], [0, 9]])
    warned = made.setup.data.but(warnings=("*code* gives the target by itself.",))
    runs.add([made.but(setup=made.setup.but(data=warned))])
    assert "*code* gives the target by itself." in text_of(open_page("run", id=made.id))


def test_a_regression_has_r2_on_every_page(open_page):
    first, second = runs.add([regression(r2=0.8), regression(r2=-0.25, device="cuda")])
    app = open_page("run", id=second.id)
    assert named(app.metric, "Best R²").value == "-0.250"
    assert "Predicted against true" in text_of(app) and "ccuracy" not in text_of(app)
    app = open_page("compare", runs=f"{first.id},{second.id}")
    assert named(app.metric, "R² difference").value == "−1.0500"
    assert "ccuracy" not in text_of(app)
    listed = open_page("history").dataframe[0].value
    assert list(listed["Best R²"]) == [-0.25, 0.8] and "Best accuracy" not in listed
