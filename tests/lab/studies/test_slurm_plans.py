"""What a study asks of Slurm. No cluster is needed to see it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from mlhw import datasets
from mlhw.errors import InputError
from mlhw.jobs.slurm import client
from mlhw.jobs.slurm.options import minutes_of
from mlhw.lab.runs import history
from mlhw.lab.studies import plans, slurm
from mlhw.lab.studies.slurm import SlurmOptions
from mlhw.spec import RunSpec, Study
from tests import in_process
from tests.support import mlhw


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch):
    monkeypatch.setattr(client, "installed", lambda: False)


@pytest.fixture
def predicted(monkeypatch):
    """A forecast of a minute an epoch at most, which notes what it was asked about."""
    asked = []

    def forecast(spec, gpu=None, *, trace=True):
        asked.append((spec.threads, gpu))
        if spec.model == "forest":
            raise InputError("It cannot be predicted.")
        return SimpleNamespace(job_high_s=60 * spec.epochs)

    monkeypatch.setattr("mlhw.lab.estimates.forecasts.forecast", forecast)
    return asked


def test_devices_and_threads_follow_the_job_and_not_the_login_node():
    options = SlurmOptions(cpus=12, gpus=1)
    assert slurm.load_study("threads", options).threads == (1, 2, 4, 8, 12)
    assert {spec.device for spec in slurm.plan_runs(slurm.load_study("lab", options), options)} == {"cpu", "cuda:0"}
    assert {spec.device for spec in slurm.plan_runs(slurm.load_study("lab", options), SlurmOptions())} == {"cpu"}
    assert slurm.load_study("scaling", SlurmOptions(gpus=4)).nprocs == (1, 2, 4)


def test_the_default_limit_comes_from_the_longest_prediction(predicted, monkeypatch):
    study = Study(name="Two", experiments=[RunSpec(epochs=2), RunSpec(epochs=20, device="cuda")])
    assert slurm.time_limit(study, SlurmOptions(cpus=8)).minutes == 3 * 20 + 10
    assert predicted == [(8, None), (None, "T4")]
    assert "#SBATCH --time=70\n" in slurm.sbatch_script(study, SlurmOptions())
    assert slurm.time_limit(study, SlurmOptions(time="1-00")).minutes == 1440

    unknown = slurm.time_limit(Study(name="Forest", experiments=[RunSpec(model="forest")]), SlurmOptions())
    assert unknown.minutes == 120 and "guess" in unknown.sentence
    monkeypatch.setattr(slurm, "_partitions", lambda: [client.Partition("short", True, 64, 30)])
    capped = slurm.time_limit(study, SlurmOptions())
    assert capped.minutes == 30 and "would ask 70 min" in capped.sentence


def test_a_dry_run_prints_a_plain_script_and_changes_nothing(tmp_path):
    flags = ["--partition=gpu", "--account=a1", "--cpus=8", "--gpus=1", "--memory=16 GB", "--time=1:30:00"]
    flags += ["--exclusive", "--parallel=2", "--sbatch=constraint=a100|h100"]
    script = mlhw("study", "lab", "--slurm", "--dry-run", *flags, env={"PATH": str(tmp_path)}).stdout

    directives = {line.removeprefix("#SBATCH --") for line in script.splitlines() if line.startswith("#SBATCH")}
    assert directives >= {"partition=gpu", "account=a1", "cpus-per-task=8", "gres=gpu:1", "mem=16G", "time=1:30:00"}
    assert directives >= {"exclusive", "array=0-23%2", "constraint='a100|h100'", "no-requeue"}
    assert script.startswith("#!/bin/bash\n") and "mlhw data fetch mnist" in script and "submitit" not in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert history.list_runs() == [] and not datasets.is_ready("mnist")


def test_data_is_fetched_before_anything_is_submitted(monkeypatch):
    def offline(name, progress=None):
        raise InputError(f"{name} could not be downloaded.")

    monkeypatch.setattr(client, "installed", lambda: True)
    monkeypatch.setattr(client, "cluster_name", lambda: "alpha")
    monkeypatch.setattr(datasets, "fetch", offline)
    with pytest.raises(InputError, match="mnist could not be downloaded"):
        slurm.submit_study(Study(name="M", experiments=[RunSpec(dataset="mnist")]), SlurmOptions(cpus=1, time="5"))
    assert history.list_runs() == []


@pytest.mark.parametrize(
    ("time", "minutes"),
    [("90", 90), ("1:30", 2), ("1:30:00", 90), ("2-12", 3600), ("1-00:30", 1470), ("0-0:0:1", 1), ("infinite", None)],
)
def test_times_are_read_as_sbatch_reads_them(time, minutes):
    assert minutes_of(time) == minutes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition": "gpu\n#SBATCH --uid=0"}, "not a Slurm name"),
        ({"memory": "16"}, "needs a whole number and a unit"),
        ({"time": "0"}, "above zero"),
        ({"time": "2h"}, "H:MM:SS"),
        ({"parallel": 2}, "need exclusive nodes"),
        ({"extra": ["arr=0-9"]}, "mlhw sets sbatch's --arr itself"),
        ({"extra": ["comment=a\nrm x"]}, "not an sbatch option"),
        ({"gpus": 0}, "--gpus 1"),
        ({"cpus": 2}, "--cpus 6"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    study = Study(name="Six", experiments=[RunSpec(device="cuda", threads=6)])
    with pytest.raises(InputError, match=message):
        slurm.plan_runs(study, SlurmOptions.parse(options))


def test_without_slurm_the_way_out_is_named():
    with pytest.raises(InputError, match="login node"):
        slurm.submit_study("quick")
    assert "Add --slurm" in in_process.mlhw("study", "quick", "--partition=gpu", status=2).stderr


def test_a_job_never_loads_the_store():
    check = (
        "import sys, mlhw.jobs.slurm.task; sys.exit(any(m.startswith(('mlhw.store', 'sqlite3')) for m in sys.modules))"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_preview_sizes_a_built_in_study_for_the_job_and_fills_in_its_time_limit(predicted):
    draft = slurm.preview_submission(plans.load_study("threads"), SlurmOptions(cpus=12))
    assert draft.plan.threads == (1, 2, 4, 8, 12)
    assert draft.n_jobs == 5 * draft.plan.repeats
    assert draft.options.time == str(draft.limit.minutes) == str(3 * 6 + 10)
