"""What the terminal and JSON say of a run's score."""

from mlhw.lab.exchange import bundles
from mlhw.store import runs
from tests.analysis.made_up import classifier, regression
from tests.promises.commands import printed, printed_json

SCORES = ("metric", "best_score", "best_accuracy", "baseline_accuracy", "beats_guessing", "confusion")


def test_a_classifier_stands_beside_guessing():
    (made,) = runs.add([classifier([[70, 10], [15, 5]], ["no", "yes"])])
    document = printed_json(f"show {made.id}")
    assert [document[key] for key in SCORES] == ["accuracy", 0.75, 0.75, 0.8, False, [[70, 10], [15, 5]]]
    text = printed(f"show {made.id}")
    assert "75.0% (always guessing the commonest class gives 80.0%)" in text
    assert "25.0% for class yes" in text and "No better than guessing" in text
    assert "80.0%" in printed("runs")


def test_a_regression_shows_r2_and_no_accuracy_also_after_a_bundle(tmp_path):
    first, second = runs.add([regression(r2=0.8), regression((0.1,) * 3, r2=-0.25, device="cuda")])
    printed(f"export {first.id} {second.id} -o {tmp_path / 'runs.zip'}")
    runs.delete([first.id, second.id])
    bundles.import_bundle(tmp_path / "runs.zip")
    document = printed_json(f"show {first.id}")
    assert [document[key] for key in SCORES] == ["r2", 0.8, None, None, True, None]
    assert document["predictions"] == [list(pair) for pair in first.predictions]
    for command in (f"show {second.id}", "runs", f"compare {first.id} {second.id}"):
        text = printed(command)
        assert "R²" in text and "-0.250" in text and "ccuracy" not in text
    compared = printed_json(f"compare {first.id} {second.id}")
    assert [compared[f"score_{name}"] for name in ("difference", "agrees")] == [-1.05, False]
    assert {compared[key] for key in ("accuracy_difference", "accuracy_agrees", "target_accuracy")} == {None}
    assert [compared["candidate"][key] for key in SCORES[:4]] == ["r2", -0.25, None, None]
