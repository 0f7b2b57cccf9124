import gzip
import hashlib
import io
import pickle
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest

from mlhw import datasets
from mlhw.datasets import disk, splitting
from mlhw.datasets.builtin.published import PUBLISHED
from mlhw.errors import InputError
from mlhw.lab import data


@pytest.mark.parametrize("name", ["digits", "iris", "tokens", "random-rows"])
def test_a_description_matches_what_is_loaded(name):
    info, loaded = datasets.describe(name), datasets.load(name, seed=3)
    assert loaded.info == info
    assert loaded.train.x.shape == (info.n_train, *info.input_shape)
    assert loaded.test.x.shape == (info.n_test, *info.input_shape)
    assert tuple(np.bincount(np.concatenate([loaded.train.y, loaded.test.y]))) == info.class_counts
    assert info.synthetic == (name in ("tokens", "random-rows"))


def test_digits_are_scikit_learns_scaled_to_one_with_450_to_test():
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    loaded = datasets.load("digits")
    _, test = splitting.stratified(y, seed=0)
    assert len(test) == 450
    np.testing.assert_array_equal(loaded.test.x.reshape(450, 64), x[test] / 16)
    np.testing.assert_array_equal(loaded.test.y, y[test])


def test_iris_is_scikit_learns_standardised_by_the_training_part():
    from sklearn.datasets import load_iris

    x, y = load_iris(return_X_y=True)
    loaded = datasets.load("iris")
    train, test = splitting.stratified(y, seed=0)
    assert (loaded.test.x.dtype, loaded.test.y.dtype) == (np.float32, np.int64)
    np.testing.assert_allclose(loaded.test.x, (x[test] - x[train].mean(axis=0)) / x[train].std(axis=0), atol=1e-6)


def test_digits_load_without_the_slow_imports():
    code = "import sys, mlhw.datasets as d; d.load('digits'); print({'sklearn', 'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_seed_fixes_a_stratified_split():
    y = np.repeat([0, 1, 2, 3], [400, 40, 2, 1])
    train, test = splitting.stratified(y, seed=1)
    assert sorted([*train, *test]) == list(range(len(y)))
    assert list(np.bincount(y[test], minlength=4)) == [100, 10, 1, 0]
    assert list(test) == list(splitting.stratified(y, seed=1)[1]) != list(splitting.stratified(y, seed=2)[1])


@pytest.mark.parametrize("name", ["tokens", "random-rows"])
def test_synthetic_classes_can_be_learnt(name):
    loaded = datasets.load(name, seq_len=32)
    train, test = loaded.train.x, loaded.test.x
    if name == "tokens":
        assert train.shape[1] == 32 and train.min() > 0 and train.max() < loaded.info.vocabulary
        train, test = (np.stack([np.bincount(row, minlength=1000) for row in part]) for part in (train, test))
    centres = np.stack([train[loaded.train.y == label].mean(axis=0) for label in range(len(loaded.info.classes))])
    assert np.mean((test @ centres.T).argmax(axis=1) == loaded.test.y) > 0.8


def test_resized_digits_keep_their_values_in_memory_and_on_disk(monkeypatch):
    small, large = datasets.load("digits"), datasets.load("digits", image_size=16)
    assert large.info == datasets.describe("digits", image_size=16)
    values = (large.test.x / 255 - large.mean[0]) / large.std[0]
    np.testing.assert_allclose(values.mean(axis=(1, 2, 3)), small.test.x.mean(axis=(1, 2, 3)), atol=0.01)
    monkeypatch.setattr(disk, "stream_above_bytes", lambda: 1000)
    streamed = datasets.load("digits", image_size=16)
    assert streamed.info.streamed and isinstance(streamed.train.x, np.memmap)
    np.testing.assert_array_equal(streamed.train.x, large.train.x)


def test_mnist_is_added_from_archives_that_were_compressed_anew(shared):
    assert not datasets.is_ready("mnist")
    with pytest.raises(InputError, match="mlhw data fetch mnist"):
        datasets.load("mnist")
    info = data.add_dataset("MNIST", shared / "datasets" / "mnist")
    loaded = datasets.load("mnist")
    assert loaded.train.x.shape == (60_000, 1, 28, 28) and list(loaded.train.y[:5]) == [5, 0, 4, 1, 9]
    assert tuple(np.bincount(np.concatenate([loaded.train.y, loaded.test.y]))) == info.class_counts
    assert loaded.train.x.mean() / 255 == pytest.approx(loaded.mean[0], abs=1e-4)

    labels = PUBLISHED["mnist"].folder / "t10k-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-1])
    with pytest.raises(InputError, match="t10k-labels-idx1-ubyte is damaged"):
        datasets.require("mnist")


@pytest.fixture
def cifar_batches(monkeypatch):
    """Files in CIFAR-10's layout, two images each, whose checksums stand in for the published ones."""
    files = {}
    for n, name in enumerate(PUBLISHED["cifar10"].md5):
        pixels = np.repeat(np.array([[n, 100, 200]] * 2, np.uint8), 1024, axis=1)
        files[name] = pickle.dumps({"data": pixels, "labels": [n, 9]}, protocol=2)
    md5 = {name: hashlib.md5(content).hexdigest() for name, content in files.items()}
    monkeypatch.setitem(PUBLISHED, "cifar10", PUBLISHED["cifar10"]._replace(md5=md5, mirrors=()))
    return files


def test_a_zip_with_a_name_that_is_no_utf_8_is_passed_over(tmp_path, cifar_batches):
    source = tmp_path / "copy"
    source.mkdir()
    with zipfile.ZipFile(source / "cifar10.zip", "w") as archive:
        archive.writestr("é", b"")
    (source / "cifar10.zip").write_bytes((source / "cifar10.zip").read_bytes().replace("é".encode(), b"\xff\xff"))
    for name, content in cifar_batches.items():
        (source / name).write_bytes(content)
    data.add_dataset("cifar10", source)
    assert datasets.is_ready("cifar10")


@pytest.mark.parametrize("packing", ["tar.gz", "zip", "renamed", "gz"])
def test_a_copy_is_accepted_however_it_is_packed(tmp_path, cifar_batches, packing):
    source = tmp_path / "copy"
    source.mkdir()
    if packing == "tar.gz":
        with tarfile.open(source := source / "cifar-10-python.tar.gz", "w:gz") as tar:
            for name, content in cifar_batches.items():
                member = tarfile.TarInfo(f"../cifar-10-batches-py/{name}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    elif packing == "zip":
        with zipfile.ZipFile(source / "archive.zip", "w") as archive:
            for name, content in cifar_batches.items():
                archive.writestr(name, content)
    else:
        for n, content in enumerate(cifar_batches.values()):
            (source / f"part {n}").write_bytes(gzip.compress(content) if packing == "gz" else content)
    data.add_dataset("CIFAR-10", source)
    loaded = datasets.load("cifar10")
    assert loaded.train.x.shape == (10, 3, 32, 32) and list(loaded.test.y) == [5, 9]
    assert list(loaded.test.x[0, :, 7, 7]) == [5, 100, 200]
    assert not list(tmp_path.rglob("cifar-10-batches-py"))


def test_a_pickle_with_another_checksum_is_never_loaded(tmp_path, cifar_batches):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    folder = PUBLISHED["cifar10"].folder
    folder.mkdir(parents=True)
    for name, content in {**cifar_batches, "test_batch": pickle.dumps(Touch())}.items():
        (folder / name).write_bytes(content)
    with pytest.raises(InputError, match="published content of test_batch"):
        data.add_dataset("cifar10", folder)
    with pytest.raises(InputError, match="test_batch is damaged"):
        datasets.load("cifar10")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("mnsit", "Did you mean mnist"),
        ("no/such.csv", "no file or folder"),
        ("x" * 5000, "Unknown"),
        ("a\0", "Unknown"),
    ],
    ids=["typo", "path", "long", "nul"],
)
def test_an_unknown_dataset_is_named(dataset, message):
    with pytest.raises(InputError, match=message):
        datasets.describe(dataset)
