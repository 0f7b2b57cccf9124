"""The exported code, given the user's raw samples, makes the very predictions that the run was scored by."""

import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import confusion_matrix, r2_score

from mlhw import datasets

ODD_NAME = 'size"""\\); raise SystemExit #$example'
ODD_CLASS = '"""; raise SystemExit #'
WITHOUT_MLHW = """
import json, pathlib, runpy, sys
sys.modules["mlhw"] = None
import pandas
answers = []
for folder, source in json.loads(sys.argv[1]):
    loader = runpy.run_path(f"{folder}/load_model.py")
    if source.endswith(".csv"):
        held_out = json.loads(pathlib.Path(folder, "held_out.json").read_text())["positions"]
        samples = pandas.read_csv(source, dtype=str, keep_default_na=False).iloc[held_out]
        true = list(samples[loader["ABOUT"]["target"]])
    else:
        samples = list(filter(loader["was_held_out"], pathlib.Path(source).glob("*/*")))
        true = [file.parent.name for file in samples]
    answers.append((true, loader["predict"](samples)))
print(json.dumps(answers))
"""


def write_table(path, target, *, decimal="."):
    """Numbers with gaps, money, truths, and categories with gaps and other spellings."""
    random = np.random.default_rng(0)
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, delimiter="," if decimal == "." else ";")
        writer.writerow(["town", ODD_NAME, " Rent ", "lift", "target"])
        for _ in range(160):
            town, size, rent, lift = random.integers(5), random.normal(), random.normal(), random.integers(2)
            value = size + rent + town % 2 + lift + random.normal()
            numbers = [f"{80 + 20 * size:.2f}" if random.random() > 0.15 else "", f"${2000 + 500 * rent:,.2f}"]
            numbers.append(f"{1e5 + 3e4 * value:.1f}")
            if decimal == ",":
                numbers = [cell.translate(str.maketrans(".,", ",.")) for cell in numbers]
            answer = numbers[2] if target == "quantity" else ["low", ODD_CLASS, "high"][np.digitize(value, [0, 2])]
            towns = ["León", "Soria", " soria", "None", ""]
            writer.writerow([towns[town], *numbers[:2], ["FALSE", "TRUE"][lift], answer])
    return str(path)


def write_images(folder):
    """Files of several sizes and formats, with transparency and with a camera's rotation."""
    random = np.random.default_rng(0)
    turned = Image.Exif()
    turned[0x0112] = 6
    for n in range(48):
        pixels = random.integers(0, 200, (20 + n, 90 - n, 4), dtype=np.uint8)
        pixels[:10, :, n % 2] += 50
        file = folder / ("red", "green")[n % 2] / str(n)
        file.parent.mkdir(parents=True, exist_ok=True)
        if n % 3:
            Image.fromarray(pixels[..., :3]).save(file.with_suffix(".jpg"), exif=turned)
        else:
            Image.fromarray(pixels).save(file.with_suffix(".png"))
    return str(folder)


def assert_scores_as(run, true, predicted):
    last = run.fit or run.epochs[-1]
    if run.metric == "r2":
        assert r2_score(np.array(true, float), predicted) == pytest.approx(last.r2, abs=1e-5)
    else:
        assert np.mean(np.array(true) == predicted) == pytest.approx(last.accuracy)
        assert np.array_equal(confusion_matrix(true, predicted, labels=run.setup.data.classes), run.confusion)


def assert_same_inputs(run, prepared):
    data = datasets.load_for(run.spec)
    x = data.test.x
    if x.dtype == np.uint8:
        x = (x / 255 - np.reshape(data.mean, (-1, 1, 1))) / np.reshape(data.std, (-1, 1, 1))
    np.testing.assert_allclose(prepared.numpy(), x, atol=1e-5)


@pytest.mark.slow
def test_a_process_without_mlhw_reproduces_the_last_epochs_score(kept, tmp_path):
    classes, quantity = (write_table(tmp_path / f"{target}.csv", target) for target in ("classes", "quantity"))
    images = write_images(tmp_path / "images")
    jobs = [{"model": "logistic", "dataset": classes}, {"model": "linear", "dataset": quantity}]
    for preset, options in (("reference", {}), ("tuned", {"channels_last": True, "capture": True})):
        loop = {"preset": preset, "batch_size": 12, "lr": 0.003}
        jobs += [{"dataset": classes, **loop}, {"dataset": quantity, **loop}]
        jobs.append({"model": "smallcnn", "dataset": images, "image_size": 12, "options": options, **loop})
    runs = [kept(**job) for job in jobs]
    asked = json.dumps([(str(folder), run.spec.dataset) for run, folder in runs])
    done = subprocess.run([sys.executable, "-c", WITHOUT_MLHW, asked], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert runs[-1][0].setup.options["channels_last"]
    for (run, _), (true, predicted) in zip(runs, json.loads(done.stdout), strict=True):
        assert_scores_as(run, true, predicted)


def test_a_tables_inputs_are_the_runs_however_its_rows_are_read(kept, loader, tmp_path):
    table = write_table(tmp_path / "t.csv", "classes")
    run, folder = kept(model="logistic", dataset=table, seed=3)
    code = loader(folder)
    with open(table, encoding="utf-8") as file:  # noqa: PTH123 (the BOM stays in the first name)
        rows = list(csv.DictReader(file))
    assert_same_inputs(run, code.prepare([rows[n] for n in code.held_out]))
    assert_same_inputs(run, code.prepare(pd.read_csv(table, keep_default_na=False, na_values="").iloc[code.held_out]))
    with pytest.warns(UserWarning, match="keep_default_na=False"):
        code.prepare(pd.read_csv(table))
    with pytest.raises(ValueError, match="no column 'lift'"):
        code.predict(pd.DataFrame(rows).drop(columns="lift"))
    assert "SystemExit" not in (folder / "load_model.py").read_text()
    assert ODD_CLASS in code.ABOUT["classes"]


def test_numbers_with_a_unit_are_read_as_in_training(kept, loader, tmp_path):
    random = np.random.default_rng(0)
    prices = [f"₹{random.integers(1, 99)},{random.integers(10, 99)},000" for _ in range(40)]
    rows = pd.DataFrame({"area": [f"{n} m2" for n in random.integers(30, 200, 40)], "price": prices})
    rows.assign(target=random.normal(size=40)).to_csv(tmp_path / "t.csv", index=False)
    run, folder = kept(model="linear", dataset=str(tmp_path / "t.csv"))
    code = loader(folder)
    assert run.setup.data.input_shape == (2,)
    assert_same_inputs(run, code.prepare(rows.iloc[code.held_out]))


def test_decimal_commas_are_asked_about_and_then_read(kept, loader, tmp_path):
    table = write_table(tmp_path / "t.csv", "quantity", decimal=",")
    run, folder = kept(model="linear", dataset=table)
    code = loader(folder)
    rows = pd.read_csv(table, sep=";", dtype=str, keep_default_na=False).iloc[code.held_out]
    with pytest.raises(ValueError, match="Pass decimal=','"):
        code.predict(rows)
    assert_same_inputs(run, code.prepare(rows, decimal=","))


def test_image_files_give_the_runs_score(kept, loader, tmp_path):
    run, folder = kept(model="logistic", dataset=write_images(tmp_path / "images"))
    code = loader(folder)
    files = list(filter(code.was_held_out, (tmp_path / "images").glob("*/*")))
    assert len(files) == run.setup.data.n_test
    assert_scores_as(run, [file.parent.name for file in files], code.predict(files))


@pytest.mark.parametrize(
    ("shape", "dtype", "side"),
    [((5,), float, None), ((9, 8, 3), np.uint8, 12), ((8, 8), float, 12), ((8, 8), float, None)],
)
def test_arrays_give_the_runs_inputs(kept, loader, tmp_path, shape, dtype, side):
    x = np.random.default_rng(0).uniform(3, 250, (40, *shape)).astype(dtype)
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(40) % 2)
    run, folder = kept(model="logistic", dataset=str(tmp_path / "a.npz"), image_size=side)
    code = loader(folder)
    assert_same_inputs(run, code.prepare(x[code.held_out]))


@pytest.mark.parametrize("packed", [False, True])
def test_a_tables_rows_of_pixels_give_the_runs_inputs(kept, loader, tmp_path, packed):
    x = np.random.default_rng(0).integers(0, 256, (24, 64))
    columns = (
        {"pixels": [" ".join(map(str, row)) for row in x]} if packed else {f"pixel{n}": x[:, n] for n in range(64)}
    )
    table = pd.DataFrame({"label": np.arange(24) % 2, **columns}).sort_index(axis=1)
    table.to_csv(tmp_path / "t.csv", index=False)
    run, folder = kept(model="logistic", dataset=str(tmp_path / "t.csv"))
    code = loader(folder)
    assert_same_inputs(run, code.prepare(table.iloc[code.held_out]))
    if not packed:
        assert_same_inputs(run, code.prepare(table.map("{},0".format).iloc[code.held_out]))


def test_an_array_is_given_whole_even_if_the_run_left_a_column_out(kept, loader, tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(40) % 2)
    run, folder = kept(model="logistic", dataset=str(tmp_path / "a.npz"), ignore=["column 2"])
    code = loader(folder)
    assert_same_inputs(run, code.prepare(x[code.held_out]))
    assert code.ABOUT["example"].startswith("predict(rows)")


def test_iris_is_taken_as_scikit_learn_gives_it(kept, loader):
    run, folder = kept(model="logistic", dataset="iris")
    code, iris = loader(folder), load_iris(as_frame=True)
    assert_scores_as(run, iris.target_names[iris.target[code.held_out]], code.predict(iris.data.iloc[code.held_out]))


@pytest.mark.parametrize("model", ["lstm", "transformer"])
def test_the_sequence_models_are_built_again(kept, loader, model):
    run, folder = kept(model=model, dataset="tokens", seq_len=2, epochs=1, batch_size=512, preset="reference")
    code, test = loader(folder), datasets.load_for(run.spec).test
    assert_scores_as(run, test.y.astype(str), code.predict(test.x))


def test_a_users_model_keeps_its_ties_its_draws_and_the_file_as_it_was(kept, loader, own_model, tmp_path):
    (tmp_path / "sizes.py").write_text("HIDDEN = 10")
    model = own_model(
        "x = self.conv(x).view(len(x), -1) @ self.fixed\nreturn self.two(self.one(x).relu()), x",
        "self.conv, self.fixed = nn.Conv2d(1, 2, 3), torch.randn(72, HIDDEN)\n"
        "self.one, self.two = nn.Linear(10, 10), nn.Linear(10, 10)\nself.two.weight = self.one.weight",
        top="from sizes import HIDDEN",
    )
    run, folder = kept(model=model, epochs=1, batch_size=256, options={"channels_last": True, "capture": False})
    for file in tmp_path.glob("*.py"):
        file.unlink()
    sys.modules.pop("sizes", None)
    code, digits = loader(folder), load_digits()
    assert_scores_as(run, digits.target[code.held_out].astype(str), code.predict(digits.data[code.held_out]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torchvision:squeezenet1_1", "timm:test_vit"])
def test_a_published_network_is_built_again_with_its_adapter(name):
    from mlhw.engine import models
    from mlhw.engine.weights import architectures
    from mlhw.spec import RunSpec

    pytest.importorskip(name.partition(":")[0])
    data = datasets.describe("digits", image_size=64 if name.startswith("timm") else None)
    model = models.build(name, data.input_shape, data.n_outputs).eval()
    built = architectures.architecture_of(model, RunSpec(model=name), data)
    scope = {"nn": torch.nn, "ABOUT": {"network": built.settings, "input_shape": data.input_shape}}
    exec(built.code, scope)
    again, x = scope["build"]().eval(), torch.randn(2, *data.input_shape)
    again.load_state_dict(model.state_dict())
    assert torch.equal(again(x), model(x))
