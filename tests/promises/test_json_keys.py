"""A script that reads what a command prints keeps working: keys and columns may be added, never removed or renamed.

json_keys.json has the keys that each command line prints in the stored home, with the frozen bundle imported. `[]` is
any item of a list. It leaves out keys that are data, such as the libraries in `versions`.
"""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from mlhw import lab
from tests.promises.commands import printed, printed_json
from tests.support import mlhw_json

FROZEN = Path(__file__).parents[1] / "frozen"
KEYS = json.loads((FROZEN / "json_keys.json").read_text())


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


@pytest.fixture(autouse=True)
def _working_folder(stored_home, tmp_path, monkeypatch):
    """Holds the files that the command lines name."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(folder))  # or a dry run would ask a cluster that is really there
    lab.import_file(shutil.copy(FROZEN / "0.1.0" / "bundle.zip", folder))
    shutil.copy(next(stored_home.glob("datasets/uploads/*/plants.csv")), folder)
    Path("forest.toml").write_text('name = "Forest"\nmodels = ["forest"]\ndatasets = ["iris"]\n')
    Path("cases.csv").write_text("model,gpu,batch_size\ntorchvision:resnet50,T4,32\n")


@pytest.mark.parametrize("command", KEYS["without a process"])
def test_a_command_prints_its_keys(command):
    assert missing(KEYS["without a process"][command], printed_json(command)) == []


@pytest.mark.slow
@pytest.mark.usefixtures("stand_in_engine")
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


def test_predict_writes_the_case_and_then_its_own_columns():
    case = {"model": "torchvision:resnet50", "gpu": "T4", "batch_size": "32", "mine": "kept"}
    (row,) = predicted(case)
    columns = [*case, *KEYS["predict writes"]]
    assert list(row)[: len(columns)] == columns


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
