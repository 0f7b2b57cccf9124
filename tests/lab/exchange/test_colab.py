"""The notebook, executed in an environment that stands for Colab: it has torch, and no mlhw."""

import ast
import io
import json
import os
import shutil
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from mlhw import paths
from mlhw.errors import InputError
from mlhw.lab.exchange import colab, wheels
from mlhw.lab.exchange.own_runs import import_file
from mlhw.lab.studies import plans, saved_studies, study_files
from mlhw.spec import RunSpec, Script, Study
from mlhw.workloads.fingerprints import script_fingerprint
from tests import own_script
from tests.support import mlhw_json

QUICK = plans.load_study("quick")


@pytest.fixture
def colab_python(tmp_path, monkeypatch):
    """Links to every package of ours but mlhw, as the Jupyter kernel `colab`. pip may download nothing."""
    folder = tmp_path / "colab"
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "mlhw" not in entry.name and entry.name != "__pycache__":
            (packages / entry.name).symlink_to(entry)
    python = folder / "bin" / "python"
    kernel = {"argv": [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"], "display_name": "Colab"}
    kernel["env"] = {"MLHW_HOME": str(folder / "home"), "MLHW_MACHINE": f"{os.environ['MLHW_MACHINE']}-colab"}
    paths.write_atomically(folder / "kernels" / "colab" / "kernel.json", json.dumps(kernel))
    for name, value in {"JUPYTER_PATH": folder, "IPYTHONDIR": folder / "ipython", "PIP_NO_INDEX": 1}.items():
        monkeypatch.setenv(name, str(value))
    return python


def settings_of(text):
    cell = nbformat.reads(text, as_version=4).cells[1].source
    return {line.targets[0].id: ast.literal_eval(line.value) for line in ast.parse(cell).body}


@pytest.mark.slow
def test_the_notebook_installs_the_wheel_runs_the_plan_and_saves_a_bundle(colab_python, tmp_path):
    mine, content = tmp_path / "mine", tmp_path / "content"
    rows = "".join(f"{n % 7},{n % 2 + n / 100},{'ab'[n % 2]}\n" for n in range(40))
    paths.write_atomically(mine / "own.csv", f"x,y,label\n{rows}")
    plan = mine / "año.toml"
    fingerprint = script_fingerprint(Script(path=str(own_script.write(mine))))
    plan.write_text(
        "threads = [1]\nrepeats = 1\n"
        '[[experiments]]\nmodel = "mlp"\ndataset = "own.csv"\ntarget = "label"\nepochs = 2\n'
        f'[[experiments]]\nscript = "train.py"\nargs = "--rows {mine}/data/rows.txt"\n'
        'python = "env/python"\nsteps = 5\n'
    )
    written = mlhw_json("study", plan, "--colab", content)
    assert plans.study_id(plans.load_study(content / "año.toml")) == written["id"]
    (content / "own.csv").write_bytes((mine / "own.csv").read_bytes())  # the upload that the notebook asks for
    shutil.rmtree(mine)
    torch_before = sorted(colab_python.parents[1].glob("lib/*/site-packages/torch*"))

    book = nbformat.read(content / "año.ipynb", as_version=4)
    nbformat.validate(book)
    NotebookClient(book, kernel_name="colab", startup_timeout=180).execute(cwd=str(content))

    assert import_file(content / "año-colab.zip").studies == (written["id"],)
    run, of_script, *_ = (run for run in saved_studies.study_runs(written["id"]) if run.spec.device == "cpu")
    assert of_script.status == "succeeded", of_script.error
    assert (of_script.script_steps.steps, of_script.setup.model_fingerprint) == (5, fingerprint)
    assert (run.status, len(run.epochs)) == ("succeeded", 2)
    assert run.machine.name.endswith("-colab")
    assert f"torch=={run.machine.versions['torch']}" in (content / "keep-torch.txt").read_text().split()
    assert sorted(colab_python.parents[1].glob("lib/*/site-packages/torch*")) == torch_before

    # That mlhw came from a wheel, and can hand out the same wheel in its turn.
    show = (
        "import sys, mlhw.lab.exchange.wheels as w; assert sys.prefix in w.__file__; "
        "sys.stdout.buffer.write(w.wheel().content)"
    )
    assert subprocess.check_output([colab_python, "-Pc", show]) == (content / wheels.wheel_name()).read_bytes()


def test_the_wheel_holds_the_dashboard_and_not_its_secrets(tmp_path, monkeypatch):
    for name in ("main.py", ".streamlit/config.toml", ".streamlit/secrets.toml", ".env", "__pycache__/main.pyc"):
        paths.write_atomically(tmp_path / "app" / name, "")
    monkeypatch.setattr(paths, "bundled", lambda folder: tmp_path / folder)
    names = sorted(zipfile.ZipFile(io.BytesIO(wheels.wheel().content)).namelist())
    assert [name for name in names if "/app/" in name] == ["mlhw/app/.streamlit/config.toml", "mlhw/app/main.py"]


@pytest.mark.slow
def test_a_git_url_takes_the_wheels_place_and_another_version_is_refused(colab_python, tmp_path, monkeypatch):
    repository = tmp_path / "repository"
    project = '[project]\nname = "mlhw"\nversion = "99"\n[tool.setuptools]\npy-modules = ["mlhw"]\n'
    paths.write_atomically(repository / "pyproject.toml", project)
    (repository / "mlhw.py").write_text("print('mlhw 99')")
    for command in ("init", "add .", "-c user.name=Test -c user.email=test@localhost commit -m Start"):
        subprocess.run(["git", *command.split()], cwd=repository, check=True, capture_output=True)
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # pip reads this as "isolation: off", and fetches no setuptools

    text = colab.notebook(QUICK, f" {repository.as_uri()} ")
    with pytest.raises(CellExecutionError, match=r"This notebook is for mlhw \S+, but git\+file:\S+ is 99"):
        NotebookClient(nbformat.reads(text, 4), kernel_name="colab", startup_timeout=180).execute(cwd=str(tmp_path))
    assert ".whl" not in text


@pytest.mark.parametrize(
    "url", ["mlhw", "git@git.example:lab/mlhw", "https://me:token@git.example/mlhw", "https://a/b c"]
)
def test_a_git_url_that_cannot_work_or_holds_a_login_is_refused(url):
    with pytest.raises(InputError, match="git URL"):
        colab.notebook(QUICK, url)


def test_a_name_stays_text_in_the_notebook():
    plan = QUICK.but(name="\"\"\"'''\n!echo \\ ../{x}", aim="two\nlines")
    settings = settings_of(colab.notebook(plan))
    assert study_files.parse_study(settings["PLAN"]) == plan
    assert settings["BUNDLE"] == "echo-x-colab.zip"


def test_a_folder_of_data_is_refused_with_the_way_out(tmp_path):
    with pytest.raises(InputError, match="Zip it"):
        colab.notebook(Study(name="Photos", experiments=[RunSpec(dataset=str(tmp_path))]))
