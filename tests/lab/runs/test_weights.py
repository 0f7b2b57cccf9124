import io
import json
import zipfile

import pytest
from typer.testing import CliRunner

from mlhw import cli, lab, paths
from mlhw.errors import InputError
from mlhw.jobs import logs
from mlhw.lab import runs
from mlhw.results import Machine, Notice
from tests.made_runs import finished


def stored(**fields):
    (run,) = logs.add_finished([finished().but(**fields)])
    return run


def with_weights(run):
    """Files where the engine keeps the run's model. Returns their folder."""
    folder = paths.weights_path(run.id, run.started_at)
    (folder / "source").mkdir(parents=True)
    about = {"run": run.id, "metric": "accuracy", "score": 0.5, "epoch": 2, "example": "predict(rows)"}
    for name, text in {"model.safetensors": run.id, "model.json": json.dumps(about), "source/net.py": ""}.items():
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_command_and_the_zip_give_the_kept_files(tmp_path):
    run = stored()
    kept = contents(with_weights(run))
    said = CliRunner().invoke(cli.app, ["weights", run.id[:6], "-o", str(tmp_path / "a/b")]).stdout
    assert "an accuracy of 50.0% on the test part after its last epoch" in said and "import predict" in said
    assert contents(tmp_path / "a/b") == kept
    document = json.loads(CliRunner().invoke(cli.app, ["weights", run.id, "-o", str(tmp_path / "c"), "--json"]).stdout)
    assert (document["run"], document["score"], len(document["files"])) == (run.id, 0.5, len(kept))
    with zipfile.ZipFile(io.BytesIO(runs.weights_zip(lab.get_run(run.id)))) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == kept


def test_a_users_files_are_replaced_only_on_request(tmp_path):
    run, folder = stored(), tmp_path / "out"
    kept = contents(with_weights(run))
    folder.mkdir()
    (folder / "model.json").write_text("mine")
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"already holds another model\.json"):
        lab.export_weights(run.id, folder)
    assert contents(folder) == {"model.json": b"mine", "notes.txt": b"mine"}
    lab.export_weights(run.id, folder, overwrite=True)
    lab.export_weights(run.id, folder)  # the same files again are no loss
    assert contents(folder) == {**kept, "notes.txt": b"mine"}
    with pytest.raises(InputError, match="is a file"):
        lab.export_weights(run.id, folder / "notes.txt", overwrite=True)


def test_deleting_a_run_deletes_its_weights_and_no_others():
    doomed, other = stored(), stored()
    with_weights(doomed), with_weights(other)
    lab.delete_runs([doomed.id])
    assert list(paths.weights_dir(other.id).parent.iterdir()) == [paths.weights_dir(other.id)]


def test_a_runs_ending_leaves_only_the_weights_of_the_try_that_counts():
    run = finished()
    kept = with_weights(run)
    with_weights(run.but(started_at=run.started_at.replace(year=2001)))
    kept.with_suffix(".draft").mkdir()
    logs.save_ending(run)
    assert list(kept.parent.iterdir()) == [kept]


@pytest.mark.parametrize(
    ("spec", "fields", "reason"),
    [
        ({"model": "forest"}, {}, "Random forest has no layers"),
        ({"script": {"path": "train.py"}}, {}, "measured a script"),
        ({"task": "matmul"}, {}, "a benchmark"),
        ({}, {"source": "results.csv"}, "imported"),
        ({}, {"status": "diverged"}, "ended as diverged"),
        ({}, {"notices": [Notice(code="no_weights", text="Too large.")]}, "Too large."),
        ({}, {"machine": Machine(name="colab")}, "trained on colab"),
        ({}, {"machine": None}, "a release of mlhw that kept none"),
    ],
)
def test_a_run_without_weights_says_why(tmp_path, spec, fields, reason):
    run = stored(spec=finished().spec.but(**spec), **fields)
    with pytest.raises(InputError, match=reason):
        lab.export_weights(run.id, tmp_path / "out")
    assert not (tmp_path / "out").exists()
