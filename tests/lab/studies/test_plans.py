import pytest

from mlhw.errors import InputError
from mlhw.lab.runs import checks
from mlhw.lab.studies import plans, study_files
from mlhw.spec import RunSpec, Study

PLAN = """name = "Tamaño"
models = ["mlp", "forest"]
datasets = ["digits"]
epochs = 3
presets = ["reference", "tuned"]
widths = [16, 32]
threads = 1
repeats = 2
"""


def test_a_grid_is_interleaved_with_a_seed_a_repeat_and_no_meaningless_cell():
    planned = plans.plan_runs(study_files.parse_study(PLAN))
    cells = [(f"mlp:*-{width}-{width}-*", preset) for preset in ("reference", "tuned") for width in (16, 32)]
    cells.append(("forest", "tuned"))
    assert [(spec.model, spec.preset) for spec in planned] == cells + cells[::-1]
    assert [spec.seed for spec in planned] == [0] * 5 + [1] * 5
    assert {(spec.epochs, spec.threads) for spec in planned} == {(3, 1)}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_plan_saved_on_windows_is_the_same_plan(encoding):
    assert study_files.parse_study(PLAN.replace("\n", "\r\n").encode(encoding)) == study_files.parse_study(PLAN)


def test_a_plan_with_a_utf8_mark_before_windows_1252_is_the_same_plan():
    assert study_files.parse_study(b"\xef\xbb\xbf" + PLAN.encode("cp1252")) == study_files.parse_study(PLAN)


def test_a_plan_in_no_known_encoding_is_refused_with_the_way_out():
    with pytest.raises(InputError, match="save it as UTF-8"):
        study_files.parse_study('name = "猫、犬"\nmodel = "mlp"'.encode("shift_jis"))


@pytest.mark.parametrize(
    "pasted", [f"```toml\n{PLAN}```\n", PLAN.replace(" ", "\xa0"), PLAN.replace("ñ", "n\u0303")], ids=range(3)
)
def test_a_pasted_plan_is_the_same_plan(pasted):
    assert study_files.parse_study(pasted) == study_files.parse_study(PLAN)


@pytest.mark.parametrize("name", plans.BUILT_IN)
def test_each_built_in_study_can_run_here_and_survives_its_file(name):
    study = plans.load_study(name)
    assert study_files.parse_study(study_files.study_toml(study)) == study
    assert [checks.check(spec) for spec in plans.plan_runs(study)] == plans.plan_runs(study)


def test_one_plan_is_one_study_whatever_the_devices_and_folders():
    here = Study(name="a", experiments=(RunSpec(dataset="/home/ana/t.csv"),), devices=("cpu",))
    there = here.but(experiments=[RunSpec(dataset="/content/t.csv")], devices=["cuda"], repeats=5)
    assert plans.study_id(here) == plans.study_id(there)
    assert len({plans.study_id(plan) for plan in (here, here.but(name="b"), here.but(batch_sizes=[8]))}) == 3


def test_paths_in_a_plan_are_relative_to_its_file(tmp_path):
    for name in ("net.py", "t.csv"):
        (tmp_path / name).touch()
    (tmp_path / "mine.toml").write_text('[[experiments]]\nmodel = "net.py:build"\ndataset = "t.csv"')
    study = plans.load_study(tmp_path / "mine.toml")
    assert (study.name, study.experiments[0].model) == ("mine", f"{tmp_path}/net.py:build")
    assert study.experiments[0].dataset == f"{tmp_path}/t.csv"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("models = [", "not valid TOML"),
        ('name = "x"', "names no model"),
        ('model = "mlp"\nbatchsizes = [1]', "Did you mean batch_sizes"),
        ('model = "mlp"\nepochs = 0', "epochs cannot be 0"),
        ('model = "mlp"\nbatch_sizes = [8, -1]', "batch_size cannot be -1"),
        ('model = "mlp"\ndevices = ["gpu"]', "Unknown device 'gpu'"),
        ('model = "mlp"\nformat = 2', "format 2"),
        ('model = "smallcnn"\nwidths = [8]', "widths applies to the model mlp"),
        ('model = "mlp"\nepochs = true', "epochs takes a number"),
        ('model = "mlp"\nwidths = [0]', "widths cannot be 0"),
        ('model = "mlp"\nmodels = ["svm"]', "both model and models"),
        ('model = "mlp"\ntarget = "a\\u0000"', "holds a NUL"),
        ('[[experiments]]\nmodel = "mlp"\nrepeats = 2', "Move it above"),
        pytest.param('model = "mlp"\nseed = ' + "9" * 5000, "not valid TOML", id="decimal"),
        pytest.param('model = "mlp"\nseed = 0x' + "f" * 5000, "seed cannot be so large", id="hexadecimal"),
        ("experiments = [1]", "must be a table"),
        (f'model = "mlp"\nbatch_sizes = {list(range(1, 200))}', "597 runs, and the limit is 500"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        plans.plan_runs(study_files.parse_study(text))
