import numpy as np
import pytest

from mlhw import datasets
from mlhw.errors import InputError

Y = np.arange(20) % 2
IMAGES = np.random.RandomState(0).randint(0, 256, (20, 6, 8, 3), dtype=np.uint8)


@pytest.fixture
def load(tmp_path):
    def load(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return datasets.load(str(tmp_path / "data.npz"))

    return load


def test_rows_are_scaled_and_one_hot_labels_read(load):
    loaded = load(X=np.arange(60.0).reshape(20, 3), y=np.eye(2)[Y])
    assert (loaded.info.kind, loaded.info.classes, loaded.train.x.dtype) == ("tabular", ("0", "1"), np.float32)
    np.testing.assert_allclose(loaded.train.x.std(axis=0), 1, rtol=1e-5)


def test_images_keep_their_own_test_part_and_become_channels_first(load):
    names = np.array(["cat", "dog"])[Y]
    loaded = load(x_train=IMAGES[:16], y_train=names[:16], x_test=IMAGES[16:], y_test=names[16:])
    np.testing.assert_array_equal(loaded.test.x, IMAGES[16:].transpose(0, 3, 1, 2))
    assert loaded.info.classes == ("cat", "dog")
    assert loaded.mean == pytest.approx(IMAGES[:16].mean(axis=(0, 1, 2)) / 255)
    assert loaded.std == pytest.approx(IMAGES[:16].std(axis=(0, 1, 2)) / 255)


def test_float_images_are_standardised_as_float32(load):
    x = load(images=IMAGES[..., 0] * 40.0, labels=Y[:, None]).train.x
    assert (x.shape, x.dtype) == ((15, 1, 6, 8), np.float32)
    assert (x.mean(), x.std()) == pytest.approx((0, 1), abs=1e-4)


def test_a_continuous_target_is_a_quantity_and_its_images_are_shown_rising(load, tmp_path):
    loaded = load(x=IMAGES, y=np.append(np.linspace(9.5, 0.5, 19), np.nan)[:, None])
    assert loaded.info.is_regression and (loaded.info.n_train, loaded.info.n_test) == (14, 5)
    assert [name for name, _ in datasets.sample_images(str(tmp_path / "data.npz"), 3)] == ["0.5", "5", "9.5"]


def test_rows_lose_a_copy_of_the_label_and_the_columns_to_ignore(load, tmp_path):
    x = np.column_stack([np.random.RandomState(0).normal(size=(20, 2)), Y])
    assert 'Left out "column 3": the target in another form.' in load(x=x, y=Y).info.warnings
    found = datasets.inspect(str(tmp_path / "data.npz"), ignore=("column 1",))
    assert found.info.input_shape == (1,) and [feature.name for feature in found.features] == ["column 2"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": IMAGES, "b": Y}, 'holds "a", "b". Call its arrays x and y'),
        ({"x": IMAGES, "y": Y[:5]}, "has 20 samples"),
        ({"x": IMAGES, "y": Y.astype(object)}, "Python objects"),
        ({"x": IMAGES, "y": np.linspace(0, 1e40, 20)}, "too large"),
        ({"x": IMAGES, "y": np.zeros(20)}, "only one class"),
        ({"x": np.full((20, 4, 4), np.nan), "y": Y}, "NaN"),
        ({"x_train": IMAGES, "y_train": Y, "x_test": IMAGES[:, :3], "y_test": Y}, "differ in shape"),
    ],
)
def test_arrays_that_cannot_be_used_are_named(load, arrays, message):
    with pytest.raises(InputError, match=message):
        load(**arrays)
