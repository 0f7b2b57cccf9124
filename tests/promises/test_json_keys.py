"""A script that reads what a command prints keeps working: keys and columns may be added, never removed or renamed.

json_keys.json has the keys that each command line prints in the stored home, with the frozen bundle imported. `[]` is
any item of a list. It leaves out keys that are data, such as the libraries in `versions`.
Those under "in the later home" run in the frozen home that has scripts and weights.
"""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from mlhw import lab
from mlhw.lab.estimates.table import case_answers, case_tables
from tests import own_script
from tests.promises.commands import printed, printed_json
from tests.support import mlhw_json

FROZEN = Path(__file__).parents[1] / "frozen"
KEYS = json.loads((FROZEN / "json_keys.json").read_text())
COMMAND_GROUPS = ("without a process", "with a process", "in the later home")
# Below these, the keys are data, or depend on the machine.
UNPINNED = re.compile(r"\.(versions|phases|labels|options|gpus\[\])\.")


def key_paths(document, path=""):
    paths = set()
    if isinstance(document, dict):
        for key, value in document.items():
            paths.add(f"{path}.{key}")
            paths |= key_paths(value, f"{path}.{key}")
    elif isinstance(document, list):
        for item in document:
            paths |= key_paths(item, f"{path}[]")
    return paths


def missing(pinned, document):
    return sorted(set(pinned) - key_paths(document))


def assert_prints_just(pinned, command):
    document = printed_json(command)
    assert missing(pinned, document) == []
    if not command.startswith(("doctor", "bench")):  # whose lists are filled by what the machine has
        added = sorted(path for path in key_paths(document) - set(pinned) if not UNPINNED.search(path))
        assert added == [], "if these are meant, add them to json_keys.json"


@pytest.fixture
def _working_folder(stored_home, tmp_path, monkeypatch):
    """Holds the files that the command lines name."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(folder))  # or a dry run would ask a cluster that is really there
    lab.import_file(shutil.copy(FROZEN / "0.1.0" / "bundle.zip", folder))
    shutil.copy(next(stored_home.glob("datasets/uploads/*/plants.csv")), folder)
    own_script.write(folder)
    Path("forest.toml").write_text('name = "Forest"\nmodels = ["forest"]\ndatasets = ["iris"]\n')
    Path("cases.csv").write_text("model,gpu,batch_size\ntorchvision:resnet50,T4,32\n")


def test_every_command_that_prints_json_is_pinned():
    lines = json.loads((FROZEN / "public.json").read_text())
    commands = [line.removeprefix("mlhw ").removesuffix("--json") for line in lines if line.endswith(" --json")]
    pinned = ["cancel", *(line for group in COMMAND_GROUPS for line in KEYS[group])]
    assert [command for command in commands if not any(f"{line} ".startswith(command) for line in pinned)] == []


@pytest.mark.usefixtures("_working_folder")
@pytest.mark.parametrize("command", KEYS["without a process"])
def test_a_command_prints_its_keys(command):
    assert_prints_just(KEYS["without a process"][command], command)


@pytest.mark.usefixtures("later_home")
@pytest.mark.parametrize("command", KEYS["in the later home"])
def test_a_command_prints_the_keys_of_scripts_outcomes_and_weights(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_prints_just(KEYS["in the later home"][command], command)


@pytest.mark.slow
@pytest.mark.usefixtures("_working_folder", "stand_in_engine")
@pytest.mark.parametrize("command", KEYS["with a process"])
def test_a_command_that_starts_a_process_prints_its_keys(command):
    assert missing(KEYS["with a process"][command], printed_json(command)) == []


@pytest.mark.slow
def test_cancel_prints_its_keys(long_run):
    assert missing(KEYS["cancel"], printed_json(f"cancel {long_run.id}")) == []


def test_a_refusal_prints_its_keys():
    assert missing(KEYS["refusal"], mlhw_json("show", "nosuchrun", status=2)) == []


def predicted(*cases):
    """The rows that `mlhw predict` writes for these."""
    columns = list(dict.fromkeys(column for case in cases for column in case))
    with Path("cases.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(cases)
    return list(csv.DictReader(io.StringIO(printed("predict cases.csv"))))


@pytest.mark.usefixtures("_working_folder")
def test_predict_writes_the_case_and_then_its_own_columns():
    case = {"model": "torchvision:resnet50", "gpu": "T4", "batch_size": "32", "mine": "kept"}
    (row,) = predicted(case)
    columns = [*case, *KEYS["predict writes"]]
    assert list(row)[: len(columns)] == columns


@pytest.mark.usefixtures("_working_folder")
@pytest.mark.parametrize("column", KEYS["predict reads"])
def test_predict_reads_a_column(column):
    """A column that is not read is carried along, so only one that is read can make a row fail."""
    case = {"model": "torchvision:resnet50", "gpu": "RTX 4090", "batch_size": "32"}
    if column in ("seq_len", "attention"):
        case["model"] = "transformers:bert-base"
    good = [case | {column: value} for value in KEYS["predict reads"][column]]
    *good_rows, bad_row = predicted(*good, case | {column: "nonsense"})
    assert [row["note"] for row in good_rows if not row["pred_step_ms"]] == []
    assert bad_row["pred_step_ms"] == ""


@pytest.mark.usefixtures("_working_folder")
@pytest.mark.parametrize("task", ["fine-tune", "generation"])
def test_predict_reads_the_columns_of_a_language_model(task):
    case = {"model": "SmolLM2 135M", "gpu": "RTX 4090", "batch_size": "1", "seq_len": "64"}
    case |= {"method": "qlora"} if task == "fine-tune" else {"training": "false"}
    columns = KEYS[f"predict reads of a {task}"]
    good = predicted(*(case | {column: value} for column, values in columns.items() for value in values))
    bad = predicted(*(case | {column: "nonsense"} for column in columns))
    assert [row["note"] for row in good if not row["pred_peak_mib"]] == []
    assert [row for row in bad if row["pred_peak_mib"]] == []
    if task == "generation":
        assert all(good[0][column] for column in KEYS["predict writes of a generation"])


def test_every_column_of_predict_is_pinned():
    assert set(case_tables.COLUMNS) == {name for group in KEYS if "predict reads" in group for name in KEYS[group]}
    written = {*case_tables.PREDICTED_COLUMNS, *case_answers.RATE_COLUMNS}
    assert written == {*KEYS["predict writes"], *KEYS["predict writes of a generation"]}
