from mlhw.cli import views
from mlhw.predictor.remedies import SAMPLES_THAT_FIT
from mlhw.results import Reading
from tests.analysis.made_up import run


def test_a_failed_run_is_shown_without_the_reading_that_its_remedies_use(capsys):
    readings = [Reading(name=SAMPLES_THAT_FIT, value=8, unit="samples"), Reading(name="gap", value=1, unit="s")]
    views.print_run(run([], more={"status": "failed", "readings": readings}), as_json=False)
    shown = capsys.readouterr().out
    assert "gap" in shown
    assert SAMPLES_THAT_FIT not in shown
