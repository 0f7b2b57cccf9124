import pytest

from tests.in_process import mlhw, mlhw_json

TABLE = "clase;año;peso\n" + "".join(f"{'ab'[n % 2]};{2000 + n % 7};{n},5\n" for n in range(20))


def test_a_table_is_inspected_named_listed_and_forgotten(tmp_path):
    (tmp_path / "datos.csv").write_text(TABLE, encoding="cp1252")
    found = mlhw_json("data", "inspect", "datos.csv", "--target", "clase", cwd=tmp_path)
    assert (found["n_samples"], found["input_shape"], found["classes"]) == (20, [2], ["a", "b"])
    assert "Windows-1252" in found["warnings"][0]
    assert "20 rows (2 inputs) in 2 classes" in mlhw("data", "add", "mine", "datos.csv", cwd=tmp_path).stdout
    assert {entry["name"]: entry["ready"] for entry in mlhw_json("data", "list")}["mine"]
    mlhw("data", "remove", "mine")
    assert "mine" not in mlhw("data", "list").stdout and (tmp_path / "datos.csv").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("stand_in_engine")
def test_a_run_says_what_it_leaves_out_before_it_starts(tmp_path):
    rows = (f"{n * 7 % 11},{n * 5 % 13},{'ab'[n % 2]},{n % 2}" for n in range(60))
    (tmp_path / "leaky.csv").write_text("\n".join(["x,z,label,code", *rows]))
    queued = mlhw("run", "--dataset", "leaky.csv", "--target", "label", "--detach", "--json", cwd=tmp_path)
    assert 'Left out "code"' in queued.stderr


def test_bad_input_exits_with_status_2(tmp_path):
    assert "no file or folder" in mlhw("data", "inspect", tmp_path / "absent.csv", status=2).stderr
    assert "Did you mean mnist" in mlhw("data", "fetch", "mnsit", status=2).stderr
