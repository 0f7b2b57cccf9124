import gzip
from pathlib import Path

import numpy as np
import pytest

from mlhw import datasets
from mlhw.datasets import limits
from mlhw.errors import InputError
from mlhw.lab import data
from mlhw.spec import RunSpec
from mlhw.workloads import titles
from tests.in_process import mlhw

TABLE = ("kind,size,shade\n" + "".join(f"{'ab'[n % 2]},{n}.5,{'xyz'[n % 3]}\n" for n in range(20))).encode()


def test_a_name_remembers_its_path_and_target(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_bytes(TABLE)
    monkeypatch.chdir(tmp_path)
    data.add_dataset("mine", "t.csv", target="KIND")
    assert (datasets.locate("mine"), datasets.locate("t.csv")) == ("mine", str(tmp_path / "t.csv"))
    monkeypatch.chdir("/")
    assert (datasets.describe("mine").name, datasets.load("mine").info.classes) == ("mine", ("a", "b"))
    (tmp_path / "t.csv").unlink()
    assert not data.list_datasets()[-1].ready
    with pytest.raises(InputError, match="which is gone"):
        datasets.describe("mine")


def test_a_name_remembers_which_array_is_the_target(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(24.0).reshape(12, 2), y=np.arange(12) % 2, kind=np.arange(12) % 3)
    data.add_dataset("mine", tmp_path / "a.npz", target="kind")
    assert datasets.describe("mine").classes == ("0", "1", "2")


def test_a_file_whose_name_is_not_utf8_is_refused_by_name(tmp_path):
    (file := tmp_path / "a\udcf1o.csv").write_bytes(TABLE)
    with pytest.raises(InputError, match=r"not UTF-8\. Rename"):
        data.inspect_dataset(file)


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("../up", None, "cannot name"),
        ("digits", None, "built in"),
        ("mnist", None, "published"),
        ("ok", "sise", "Did you mean size"),
    ],
)
def test_a_refused_dataset_is_not_added(tmp_path, name, target, message):
    (tmp_path / "t.csv").write_bytes(TABLE)
    with pytest.raises(InputError, match=message):
        data.add_dataset(name, tmp_path / "t.csv", target=target)
    assert {entry.origin for entry in data.list_datasets()} == {"built-in"}


@pytest.mark.parametrize(
    "name", ["../../t.csv", "C:\\Users\\me\\t.csv", "..", ".hidden", "é" * 300 + ".csv"], ids=range(5)
)
def test_an_upload_stays_in_the_home_folder_whatever_it_is_called(home, name):
    path = Path(data.upload_dataset(name, TABLE))
    assert path.parents[1] == home / "datasets" / "uploads" and path.read_bytes() == TABLE
    assert data.list_datasets()[-1].name == str(path)


def test_a_second_upload_of_one_name_leaves_the_first_and_removing_frees_the_disk(home):
    first, second = data.upload_dataset("t.csv", TABLE), data.upload_dataset("t.csv", TABLE + b"a,1.5,x\n")
    assert [datasets.describe(path).n_samples for path in (first, second)] == [20, 21]
    assert {entry.title for entry in data.list_datasets()[-2:]} == {"t.csv", "t (2).csv"}
    data.remove_dataset(first)
    assert not Path(first).exists() and len(list(home.rglob("x.bin"))) == 1


def test_no_two_uploads_ever_share_a_title_and_the_same_content_keeps_its_own():
    def title(name, extra_rows):
        return titles.dataset_title(data.upload_dataset(name, TABLE + b"a,1.5,x\n" * extra_rows))

    assert [title("v1.2.csv", n) for n in (0, 1, 0, 1)] == ["v1.2.csv", "v1.2 (2).csv"] * 2
    data.remove_dataset(data.upload_dataset("v1.2.csv", TABLE))  # its runs still show its name
    assert [title("v1.2.csv", n) for n in (2, 0)] == ["v1.2 (3).csv", "v1.2.csv"]


def test_a_renamed_upload_keeps_the_ending_that_says_how_it_is_packed():
    paths = [data.upload_dataset("t.csv.gz", gzip.compress(TABLE + extra)) for extra in (b"", b"a,1.5,x\n")]
    assert [Path(path).name for path in paths] == ["t.csv.gz", "t (2).csv.gz"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.pdf", b"%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>\nendobj\n%%EOF\n"),
        ("notes.txt", b"Buy milk.\nCall the lab.\n"),
        ("cut.zip", b"PK\x03\x04"),
        ("empty.csv", b""),
        ("weights.pt", b"\x80\x02"),
    ],
)
def test_an_upload_that_is_no_dataset_is_not_kept(home, name, content):
    with pytest.raises(InputError, match=name):
        data.upload_dataset(name, content)
    assert {entry.origin for entry in data.list_datasets()} == {"built-in"} and not list(home.rglob(name))


def test_an_upload_is_kept_when_only_its_last_column_cannot_be_predicted():
    path = data.upload_dataset("t.csv", ("kind,size\n" + "".join(f"{'ab'[n % 2]},{n}.5\n" for n in range(40))).encode())
    assert data.inspect_dataset(path, target="kind").info.classes == ("a", "b")


def test_moving_a_name_to_other_data_or_another_target_is_said(tmp_path):
    for name in ("old.csv", "new.csv"):
        (tmp_path / name).write_bytes(TABLE)
    assert not data.add_dataset("mine", tmp_path / "old.csv", target="kind").warnings
    assert not data.add_dataset("mine", tmp_path / "old.csv", target="KIND").warnings
    assert 'target "kind"' in data.add_dataset("mine", tmp_path / "old.csv", target="shade").warnings[0]
    assert f"no longer names {tmp_path / 'old.csv'}" in mlhw("data", "add", "mine", tmp_path / "new.csv").stdout


def test_only_uploads_are_ever_deleted(tmp_path):
    (tmp_path / "t.csv").write_bytes(TABLE)
    with pytest.raises(InputError, match="Unknown"):
        data.remove_dataset(str(tmp_path / "t.csv"))
    assert (tmp_path / "t.csv").exists()


def test_an_upload_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UPLOAD_MIB", 1)
    with pytest.raises(InputError, match="1 MiB at most"):
        data.upload_dataset("t.csv", bytes(2**20 + 1))


def test_the_notes_of_runs_come_once_each_and_follow_what_a_name_and_a_run_ignore(tmp_path):
    (tmp_path / "t.csv").write_bytes(TABLE)
    data.add_dataset("mine", tmp_path / "t.csv", target="kind", ignore=["shade"])
    specs = [RunSpec(), RunSpec(dataset="mine"), RunSpec(dataset="mine", model="tree", seed=1)]
    assert data.notes_for(specs) == ['mine: Left out "shade": as asked.']
    assert data.inspect_dataset("mine", target="shade", ignore=["size"]).columns == ("kind",)
    with pytest.raises(InputError, match="iris is built in"):
        data.inspect_dataset("iris", ignore=["size"])
