"""Studies of a user's script: their files, their id, their limit on Slurm, and what goes with them to Colab."""

import io
import sys
import zipfile

import pytest

from mlhw import lab, paths
from mlhw.errors import InputError
from mlhw.jobs import logs
from mlhw.jobs.slurm import client
from mlhw.lab.exchange import carried_scripts, colab
from mlhw.lab.studies import plans, saved_studies, slurm, study_files
from mlhw.lab.studies.script_plans import study_of
from mlhw.spec import RunSpec, Script, Study
from tests import own_script
from tests.analysis.made_up import script as made_up
from tests.promises.commands import printed, printed_json

CODE = ["train.py", "nets/tiny.py", "config.json"]


@pytest.fixture
def mine(tmp_path):
    return own_script.write(tmp_path / "mine").parent


def loaded(folder, text):
    paths.write_atomically(folder / "plan.toml", text)
    return plans.load_study(folder / "plan.toml")


def test_a_file_names_its_script_and_interpreter_from_its_own_folder(mine):
    text = (
        'script = "train.py"\npython = "env/bin/python"\nsteps = 9\nthreads = [1, 2]\nrepeats = 2\n'
        "[[experiments]]\nargs = \"--tag 'a b'\"\n[[experiments]]\nargs = ['--lr', 0.5]\n"
    )
    plan = loaded(mine, text)
    first = Script(path=f"{mine}/train.py", args=["--tag", "a b"], folder=str(mine), python=f"{mine}/env/bin/python")
    assert [job.script for job in plan.experiments] == [first.but(steps=9), first.but(steps=9, args=["--lr", "0.5"])]
    assert len(plans.plan_runs(plan)) == saved_studies.expected_time(plan).n_unknown == 8
    assert study_files.parse_study(study_files.study_toml(plan)) == plan
    assert loaded(mine / "plans", 'script = "../train.py"').experiments[0].script.folder == str(mine)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('script = "train.py"\nepochs = 5', "its own epochs"),
        ('script = "train.py"\nmodels = ["mlp"]', "its own model"),
        ('script = "train.py"\nbatch_sizes = [8, 16]\npresets = ["tuned"]', "cannot vary presets or batch_sizes"),
        ('script = "train.py"\ntask = "matmul"', "task cannot be matmul"),
        ('script = ["a.py", "b.py"]', "one file"),
        ('script = "train.py"\nargs = "--tag \'a"', "cannot be split"),
        ('model = "mlp"\nsteps = 5', "steps is a setting of a script"),
    ],
)
def test_a_file_that_sets_what_a_script_decides_is_refused(mine, text, message):
    with pytest.raises(InputError, match=message):
        plans.plan_runs(loaded(mine, text))


def test_a_study_has_one_id_in_any_folder_and_interpreter_but_not_with_other_arguments(mine, tmp_path):
    def id_of(script, *args, **settings):
        return plans.study_id(study_of(Script(path=str(script), args=args, **settings)))

    here = id_of(mine / "train.py", "--data=/scratch/ana/mnist", "--lr", "1", python=sys.executable)
    there = own_script.write(tmp_path / "there")
    assert id_of(there, "--data=./mnist", "--lr", "1") == here != id_of(there, "--data=./mnist", "--lr", "2")
    in_a_file = 'name = "train"\nscript = "train.py"\nargs = "--data=mnist --lr 1"'
    assert plans.study_id(loaded(mine, in_a_file)) == here


def test_the_command_takes_a_script_in_place_of_a_file(mine, monkeypatch):
    monkeypatch.chdir(mine)
    (line,) = printed("study train.py --device cpu --repeats 1 --steps 9 --dry-run -- --repeats 7").splitlines()
    assert line == f"mlhw measure --device cpu --folder {mine} --steps 9 {mine}/train.py --repeats 7"
    with pytest.raises(InputError, match="--steps is for a script"):
        printed_json("study quick --steps 9")


@pytest.mark.parametrize(("whole", "limit_s", "minutes"), [(False, None, 30), (True, None, 120), (True, 90, 12)])
def test_slurms_limit_is_found_without_running_the_script(mine, monkeypatch, whole, limit_s, minutes):
    monkeypatch.setattr(client, "installed", lambda: False)
    job = RunSpec(script=Script(path=str(mine / "train.py"), whole=whole), time_limit=limit_s)
    script = slurm.sbatch_script(Study(name="Mine", experiments=[job]), slurm.SlurmOptions())
    assert f"#SBATCH --time={minutes}\n" in script and "data fetch" not in script


def test_colab_gets_the_code_and_what_the_arguments_name_and_no_path_of_this_machine(mine, tmp_path):
    for name in ("mine/.env", "mine/data/.token", "mine/best.pt", "far/labels.csv", "far/photos/a.png"):
        paths.write_atomically(tmp_path / name, "")
    args = ["--rows", "data", f"labels={tmp_path}/far/labels.csv", f"{tmp_path}/far/photos", f"--out={mine}/out", "."]
    plan = study_of(Script(path=str(mine / "train.py"), args=args, python=sys.executable))
    carried = carried_scripts.carry(plan)
    packed = zipfile.ZipFile(io.BytesIO(carried_scripts.archive(carried)))
    assert packed.namelist() == [*CODE, "data/rows.txt", "labels.csv"]
    assert carried.left_out == {"photos": tmp_path / "far" / "photos"}
    there = ["--rows", "data", "labels=./labels.csv", "./photos", "--out=./out", "."]
    assert carried.plan.experiments[0].script == Script(path="train.py", args=there, folder="script")
    assert plans.study_id(carried.plan) == plans.study_id(plan)
    assert str(tmp_path) not in colab.notebook(plan) and sys.executable not in colab.notebook(plan)


@pytest.mark.parametrize("named", ["{mine}", "{mine}/", "{mine}/..", "..", "~/", "/", "{mine}/data/../nets", "a/b", ""])
def test_no_spelling_of_a_folder_gives_colabs_study_another_id(mine, named):
    plan = study_of(Script(path=str(mine / "train.py"), args=["--out", named.format(mine=mine)]))
    carried = carried_scripts.carry(plan)
    there = loaded(mine.parent / "content", study_files.study_toml(carried.plan))
    assert plans.study_id(there) == plans.study_id(plan) and list(carried.files) == CODE


def test_an_import_leaves_the_script_of_a_study_where_it_is_on_this_machine(mine, tmp_path, monkeypatch):
    def launch(script, repeats):
        saved = saved_studies.saved_as(study_of(Script(path=str(script))).but(repeats=repeats))
        run = made_up()
        logs.add_finished([run], [saved.but(runs=[run.id])])
        return saved

    here = launch(mine / "train.py", 3)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("MLHW_HOME", str(tmp_path / "colab"))
        lab.export_bundle([launch(own_script.write(tmp_path / "content"), 5).id], tmp_path / "runs.zip")
    lab.import_file(tmp_path / "runs.zip")
    assert lab.get_study(here.id).plan == here.plan.but(repeats=5)


def test_code_above_the_script_keeps_its_place_and_large_data_is_left_out(mine, monkeypatch):
    paths.write_atomically(mine / "tools" / "fit.py", "import sys\nsys.path.append('..')\nimport nets.tiny\n")
    monkeypatch.setattr(carried_scripts, "MAX_DATA_MIB", 0)
    carried = carried_scripts.carry(study_of(Script(path="fit.py", args=["../data"], folder=str(mine / "tools"))))
    assert (list(carried.files), list(carried.left_out)) == (["tools/fit.py", "nets/tiny.py"], ["data"])
    assert carried.plan.experiments[0].script == Script(path="fit.py", args=["../data"], folder="script/tools")


def test_data_that_only_the_code_names_goes_too_but_no_checkpoint_or_secret(mine, tmp_path):
    named = ["./data", "tables/train.csv", "best.pt", "token.txt", ".private/x.csv", "../far.csv", f"{mine}/whole.csv"]
    named += ["model.h5"]
    for name in (*named[1:], "data/kaggle.json", "data/checkpoints/best.pt", "data/key.pem"):
        paths.write_atomically(mine / name, "")
    paths.write_atomically(mine / "fit.py", f"names = {[*named, 'absent.npz', 'nets', 'data/rows.txt']!r}\n")
    carried = carried_scripts.carry(study_of(Script(path=str(mine / "fit.py"))))
    assert (list(carried.files), carried.left_out) == (["fit.py", "data/rows.txt", "tables/train.csv"], {})


def test_under_torchrun_the_launched_script_goes_and_stays_off_colabs_one_gpu(mine):
    plan = study_of(Script(path="torchrun", args=["--nproc_per_node=2", f"{mine}/train.py"], folder=str(mine)))
    carried = carried_scripts.carry(plan)
    assert list(carried.files) == CODE and plans.study_id(carried.plan) == plans.study_id(plan)
    assert "DEVICES = ['cpu']" in colab.notebook(plan)
