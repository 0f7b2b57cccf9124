import zipfile

import numpy as np
import pandas as pd
import pytest

from mlhw import datasets
from mlhw.datasets import TargetError, splitting
from mlhw.errors import InputError
from mlhw.spec import RunSpec


@pytest.fixture
def frame():
    random = np.random.RandomState(0)
    return pd.DataFrame(
        {
            "clase": ["niño", "adulto"] * 20,
            "año": random.randint(1990, 2020, 40),
            "peso": random.uniform(1, 90, 40).round(1),
            "ciudad": random.choice(["Cádiz", "León", "Vigo"], 40),
            "socio": random.rand(40) < 0.5,
        }
    )


def saved(frame, tmp_path):
    frame.to_csv(tmp_path / "clean.csv", index=False)
    return str(tmp_path / "clean.csv")


def untidy(frame):
    frame = frame[frame.columns[::-1]].rename(columns=lambda name: f" {name.upper()}")
    frame.iloc[:3, -1] = [" Niño ", "ADULTO.", "nin\u0303o"]
    return frame


def zipped(frame, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/data.csv", frame.to_csv(index=False))
        archive.writestr("export/README.txt", "About")


WAYS = {
    "bom.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "cp1252.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252"),
    "unicode.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t", decimal=",", encoding="utf-16"),
    "index.csv": lambda frame, path: frame.to_csv(path),
    "untidy.CSV": lambda frame, path: untidy(frame).to_csv(path, index=False),
    "offset.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "typed.parquet": lambda frame, path: frame.astype({"ciudad": "category"}).to_parquet(path),
    "one.zip": zipped,
}


@pytest.mark.parametrize("name", WAYS)
def test_every_way_to_save_a_table_gives_the_clean_result(frame, tmp_path, name):
    WAYS[name](frame, tmp_path / name)
    clean, other = datasets.load(saved(frame, tmp_path)), datasets.load(str(tmp_path / name))
    assert (other.info.classes, other.info.input_shape) == (("adulto", "niño"), (6,))
    assert other.info.fingerprint == clean.info.fingerprint
    for ours, theirs in zip((*other.train, *other.test), (*clean.train, *clean.test), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_changed_cell_changes_the_fingerprint_and_is_read_again(frame, tmp_path, home):
    before = datasets.describe(saved(frame, tmp_path))
    frame.loc[7, "peso"] += 100
    assert datasets.describe(saved(frame, tmp_path)).fingerprint != before.fingerprint
    (samples,) = home.rglob("x.bin")
    samples.unlink()
    assert datasets.load(str(tmp_path / "clean.csv")).train.x.shape == (30, 6)


def test_scaling_and_encoding_see_only_the_training_part(tmp_path):
    y = np.arange(40) % 2
    train, test = splitting.stratified(y, seed=5)
    size, colour = np.arange(40.0) * 3, np.array(["red", "red", "blue", "blue"] * 10, dtype=object)
    size[test[0]], size[train[0]], colour[test[1]] = 1e4, np.nan, "green"
    loaded = datasets.load(saved(pd.DataFrame({"size": size, "colour": colour, "label": y}), tmp_path), seed=5)
    expected = np.nan_to_num((size - np.nanmean(size[train])) / np.nanstd(size[train]))
    np.testing.assert_allclose(loaded.train.x[:, 0], expected[train], atol=1e-5)
    np.testing.assert_allclose(loaded.test.x[:, 0], expected[test], rtol=1e-5)
    np.testing.assert_array_equal(loaded.train.x[:, 1], colour[train] == "blue")
    assert list(loaded.test.x[1, 1:]) == [0, 0, 0]


def test_odd_labels_gaps_and_useless_columns_are_handled_and_reported(frame, tmp_path):
    frame = frame.assign(
        clase=[10, -1, 7, 10.0] * 9 + [None] * 4,
        PASSENGERID=range(900, 940),
        nombre=[f"Persona {n}" for n in range(40)],
        fecha=pd.date_range("2024-01-01", periods=40).strftime("%d/%m/%Y"),
        país="ES",
        peso=["", "about 5", *frame.peso[2:]],
    )
    found = datasets.inspect(saved(frame, tmp_path))
    assert (found.info.classes, found.info.class_counts) == (("-1", "7", "10"), (9, 9, 18))
    assert [feature.name for feature in found.features] == ["año", "ciudad", "peso", "socio"]
    said = " ".join(found.info.warnings)
    for words in (
        "Dropped 4 rows",
        '"nombre", "PASSENGERID": id',
        '"fecha": dates',
        '"país": one',
        '"about 5"',
        "2 empty",
    ):
        assert words in said
    loaded = datasets.load(str(tmp_path / "clean.csv"))
    assert set(loaded.train.y) == {0, 1, 2} and np.isfinite(loaded.train.x).all()


@pytest.mark.parametrize(
    ("target", "message"),
    [("país", '"país" .* only one class'), ("calse", "Did you mean clase")],
)
def test_a_target_that_cannot_be_learnt_is_refused_by_name(frame, tmp_path, target, message):
    with pytest.raises(TargetError, match=message) as refusal:
        datasets.describe(saved(frame.assign(país="ES"), tmp_path), target)
    assert {"clase", "ciudad", "socio"} <= set(refusal.value.targets)


def test_the_target_is_the_chosen_column_or_else_the_last(frame, tmp_path):
    path = saved(frame.rename(columns={"clase": "edad"}), tmp_path)
    assert datasets.describe(path, "CIUDAD").classes == ("Cádiz", "León", "Vigo")
    assert datasets.inspect(path).target == "socio" and "last column" in datasets.describe(path).warnings[0]


def test_none_is_a_class_and_an_alphabet_keeps_its_cases(tmp_path):
    for classes in (("None", "Insomnia"), tuple("abcdefghijklABCDEFGHIJKL")):
        table = pd.DataFrame({"x": np.arange(len(classes) * 4) / 2, "label": classes * 4})
        assert set(datasets.describe(saved(table, tmp_path)).classes) == set(classes)


def test_huge_numbers_scale_to_finite_ones(tmp_path):
    table = pd.DataFrame({"x": [1e300, -1e300, 5e299, 1.0] * 5, "label": [0, 1] * 10})
    assert datasets.load(saved(table, tmp_path)).train.x.std() == pytest.approx(1)


def labelled(tmp_path, labels, **columns):
    x = np.random.RandomState(0).normal(size=len(labels)).round(3)
    return saved(pd.DataFrame({"x": x, **columns, "label": labels}), tmp_path)


@pytest.mark.parametrize(
    ("labels", "marker"),
    [(["NA", "EU", "AS"] * 20, "NA"), (["EU", "AS"] * 29 + ["NA"] * 2, "NA"), (["null", "low", "high"] * 20, "null")],
)
def test_a_word_for_no_value_can_be_a_class(tmp_path, labels, marker):
    info = datasets.describe(labelled(tmp_path, [*labels, ""]))
    assert (info.n_samples, len(info.classes)) == (60, 3) and marker in info.classes
    assert any(note.startswith(f'Took "{marker}" for a class') for note in info.warnings)


def test_na_is_no_label_where_it_is_rare_or_stands_for_missing_numbers(tmp_path):
    rare = datasets.describe(labelled(tmp_path, ["cat", "dog"] * 20 + ["NA"] * 2))
    assert rare.classes == ("cat", "dog") and 'If "NA" is a class, give it another name' in rare.warnings[0]
    from_r = labelled(tmp_path, ["cat", "dog", "NA"] * 10, size=["NA", "1.5", "2", "7", "3"] * 6)
    assert datasets.describe(from_r).classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("values", "is_quantity"),
    [
        (np.arange(120) % 6 + 3, False),
        (np.arange(300) % 100, False),
        (np.arange(120) % 25 * 1000 + 7, False),
        (np.arange(120) % 40 / 4, True),
        (np.random.RandomState(0).randint(18, 65, 300), True),
        (np.arange(260) % 26 + 65, False),
        (np.random.RandomState(0).geometric(0.12, 600) - 1, True),
        (np.arange(12) * 7 + 3, True),
    ],
)
def test_numbers_are_classes_or_a_quantity_by_the_stated_rule(tmp_path, values, is_quantity):
    path = labelled(tmp_path, values)
    assert datasets.describe(path).is_regression == is_quantity
    assert datasets.describe_for(RunSpec(model="linear", dataset=path)).is_regression


def test_a_quantity_is_offered_as_a_target_and_described(frame, tmp_path):
    path = saved(frame.assign(fila=range(40)), tmp_path)
    assert datasets.inspect(path).targets == ("clase", "año", "peso", "ciudad", "socio")
    spread = datasets.inspect(path, "peso").spread
    assert (spread.least, spread.median, spread.most) == (frame.peso.min(), frame.peso.median(), frame.peso.max())
    assert list(spread.counts) == np.histogram(frame.peso, 10)[0].tolist()


def test_an_identifier_in_the_last_column_is_not_taken_for_the_target(frame, tmp_path):
    with pytest.raises(TargetError, match="only numbers or dates the rows"):
        datasets.describe(saved(frame.drop(columns="clase").assign(fila=range(1001, 1041)), tmp_path))


def test_ignored_columns_are_left_out_whatever_their_case(frame, tmp_path):
    path = saved(frame, tmp_path)
    loaded = datasets.load_for(RunSpec(dataset=path, ignore=("CIUDAD", "año")))
    assert loaded.train.x.shape == (30, 2) and 'Left out "año", "ciudad": as asked.' in loaded.info.warnings
    assert loaded.info.fingerprint != datasets.describe(path).fingerprint


@pytest.mark.parametrize(
    ("ignore", "message"),
    [
        (("pesos",), "no such column to ignore.* Did you mean peso"),
        (("peso,año",), "Repeat --ignore"),
        (("clase",), '"clase" is the target'),
        (("año", "peso", "ciudad", "socio"), "Ignore fewer"),
    ],
)
def test_what_cannot_be_ignored_is_refused_by_name(frame, tmp_path, ignore, message):
    with pytest.raises(InputError, match=message):
        datasets.inspect(saved(frame, tmp_path), ignore=ignore)


@pytest.mark.parametrize("cell", ["{} kg", "{}km/h", "{} m2", "₹{}", "R$ {}", "Rs. {}", "{} USD", "{} zł"])
def test_numbers_with_one_unit_read_as_the_bare_numbers(frame, tmp_path, cell):
    plain = datasets.inspect(saved(frame, tmp_path), "peso").info.fingerprint
    found = datasets.inspect(saved(frame.assign(peso=frame["peso"].map(cell.format)), tmp_path), "peso").info
    assert found.fingerprint == plain
    assert f'Read "peso" as numbers in "{cell.format("").strip()}".' in found.warnings


def test_numbers_in_several_units_are_not_read_as_one(frame, tmp_path):
    for cells in ([f"{n}k" for n in range(1, 39)] + ["900", "850"], [f"{n} {'KM'[n % 2]}B" for n in range(40)]):
        assert "peso" not in datasets.inspect(saved(frame.assign(peso=cells), tmp_path)).columns


def test_amounts_that_are_mostly_zero_are_a_quantity(frame, tmp_path):
    assert datasets.inspect(saved(frame.assign(clase=[0] * 32 + list(frame["peso"][:8])), tmp_path)).info.is_regression


def test_prices_stay_a_quantity_when_every_row_repeats(frame, tmp_path):
    frame["clase"] = np.random.RandomState(0).randint(1000, 900_000, 40)
    assert datasets.inspect(saved(pd.concat([frame] * 2), tmp_path)).info.is_regression


def test_counts_that_are_read_as_classes_get_a_note(tmp_path):
    visits = np.repeat(np.arange(12), np.arange(24, 0, -2))
    frame = pd.DataFrame({"age": np.random.RandomState(0).rand(len(visits)), "target": visits})
    assert "The model linear" in datasets.inspect(saved(frame, tmp_path)).info.warnings[0]


def test_a_y_between_x_and_z_is_no_target(tmp_path):
    frame = pd.DataFrame(np.random.RandomState(0).rand(40, 4), columns=["x", "y", "z", "price"])
    assert datasets.inspect(saved(frame, tmp_path)).target == "price"


def test_a_competitions_folder_gives_its_training_table(frame, tmp_path):
    (folder := tmp_path / "competition").mkdir()
    for name, part in (("train", frame), ("test", frame.drop(columns="clase")), ("sample_submission", frame["clase"])):
        part.to_csv(folder / f"{name}.csv", index=False)
    info = datasets.inspect(str(folder)).info
    assert info.n_samples == 40
    assert info.warnings[-1].startswith('Read "train.csv", and ignored 2 other files')
