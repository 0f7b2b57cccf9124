import pytest

from tests.support import mlhw, mlhw_json

TABLE = "clase;año;peso\n" + "".join(f"{'ab'[n % 2]};{2000 + n % 7};{n},5\n" for n in range(20))


@pytest.mark.slow
def test_a_table_is_inspected_named_listed_and_forgotten(tmp_path):
    (tmp_path / "datos.csv").write_text(TABLE, encoding="cp1252")
    found = mlhw_json("data", "inspect", "datos.csv", "--target", "clase", cwd=tmp_path)
    assert (found["n_samples"], found["input_shape"], found["classes"]) == (20, [2], ["a", "b"])
    assert "Windows-1252" in found["warnings"][0]
    assert "20 rows (2 inputs) in 2 classes" in mlhw("data", "add", "mine", "datos.csv", cwd=tmp_path).stdout
    assert {entry["name"]: entry["ready"] for entry in mlhw_json("data", "list")}["mine"]
    mlhw("data", "remove", "mine")
    assert "mine" not in mlhw("data", "list").stdout and (tmp_path / "datos.csv").exists()


def test_bad_input_exits_with_status_2(tmp_path):
    assert "no file or folder" in mlhw("data", "inspect", tmp_path / "absent.csv", status=2).stderr
    assert "Did you mean mnist" in mlhw("data", "fetch", "mnsit", status=2).stderr
