from mlhw.lab import studies
from mlhw.lab.runs import queueing
from tests import made_runs
from tests.in_process import mlhw


def test_show_splits_the_step_and_names_the_bottleneck_as_the_run_page_does():
    run = queueing.record(made_runs.finished_events())
    shown = mlhw("show", run.id).stdout
    assert "One step:       6.10 ms" in shown and "forward 2.0 ms (33%), backward 3.0 ms (49%)" in shown
    assert " ".join(map(str, studies.diagnose(run).sentences)) in shown
