from mlhw import paths
from mlhw.jobs import logs
from tests.app.pages import named
from tests.made_runs import finished


def test_the_weights_are_not_read_until_the_button_is_clicked(open_page, monkeypatch):
    (run,) = logs.add_finished([finished()])
    paths.write_atomically(paths.weights_path(run.id, run.started_at) / "model.safetensors", b"weights")
    read = []
    monkeypatch.setattr("mlhw.lab.runs.weights_zip", read.append)
    button = named(open_page("run", id=run.id).get("download_button"), "Download weights")
    assert (button.disabled, read) == (False, [])


def test_a_run_without_weights_has_a_disabled_button_that_says_why(open_page):
    (run,) = logs.add_finished([finished(model="forest")])
    button = named(open_page("run", id=run.id).button, "Download weights")
    assert button.disabled and "no layers" in button.help
