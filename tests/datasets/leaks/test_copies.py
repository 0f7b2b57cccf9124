import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mlhw import datasets
from mlhw.datasets import splitting

RANDOM = np.random.RandomState(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(100, 3)).round(3)).add_prefix("x").assign(label=RANDOM.choice(["a", "b"], 100))
IMAGES, Y = RANDOM.randint(0, 256, (40, 8, 8), np.uint8), np.arange(40) % 2
SMALL = np.random.RandomState(1).randint(0, 256, (40, 5, 5, 3), np.uint8)


def on_both_sides(loaded):
    return len({x.tobytes() for x in loaded.train.x} & {x.tobytes() for x in loaded.test.x})


@pytest.mark.parametrize(
    ("frame", "n_copies"),
    [
        (pd.concat([ROWS, ROWS]), 100),
        (pd.concat([ROWS, ROWS[:7]]), 7),
        (pd.concat([ROWS, ROWS]).assign(n=range(500, 700)), 100),
        (ROWS.iloc[np.repeat(np.arange(100), np.arange(100) % 9 + 1)], 396),
    ],
)
def test_copies_stay_on_one_side_whatever_the_seed(inspect, tmp_path, frame, n_copies):
    found = inspect(frame)
    assert f"Found {n_copies} repeated rows" in found.info.warnings[-1] and not found.cautions
    tested = set()
    for seed in range(3):
        loaded = datasets.load(str(tmp_path / "t.csv"), seed)
        assert on_both_sides(loaded) == 0
        assert (len(loaded.train.y), len(loaded.test.y)) == (found.info.n_train, found.info.n_test)
        tested.add(loaded.test.x.tobytes())
    assert len(tested) == 3 and found.info.n_test == pytest.approx(len(frame) / 4, rel=0.15)


def test_rows_that_are_equal_by_chance_are_split_as_usual(inspect):
    survey = pd.DataFrame(RANDOM.randint(0, 3, (400, 5))).add_prefix("q").assign(label=np.arange(400) % 2)
    found = inspect(survey)
    assert survey.duplicated().sum() > 50 and (found.info.warnings, found.info.n_test) == ((), 100)


def test_an_oversampled_class_is_still_tested():
    originals = np.concatenate([np.arange(100), 100 + np.repeat(np.cumsum(np.arange(8)), np.arange(1, 9))])
    y = (originals >= 100).astype(int)
    train, test = splitting.keeping_together(y, originals, seed=3)
    assert len(set(originals[test][y[test] == 1])) == 2 and not set(originals[train]) & set(originals[test])


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    return str(tmp_path / "a.npz")


def test_test_images_that_the_training_part_holds_are_left_out(tmp_path):
    loaded = datasets.load(saved(tmp_path, x_train=IMAGES[:30], y_train=Y[:30], x_test=IMAGES[25:], y_test=Y[25:]))
    np.testing.assert_array_equal(loaded.test.x[:, 0], IMAGES[30:])
    assert list(loaded.test.y) == list(Y[30:]) and loaded.info.class_counts == (20, 20)
    assert "Left out 5 test images" in loaded.info.warnings[-1]


def test_a_test_part_that_is_all_copies_gives_way_to_a_split(tmp_path):
    loaded = datasets.load(saved(tmp_path, x_train=IMAGES, y_train=Y, x_test=IMAGES[:9], y_test=Y[:9]))
    assert (len(loaded.train.y), len(loaded.test.y), on_both_sides(loaded)) == (30, 10, 0)


def test_too_few_different_images_are_a_caution(tmp_path):
    assert "too few different" in datasets.inspect(saved(tmp_path, x=IMAGES[Y], y=Y)).cautions[0]


def photos(n, *, quality=None):
    """Smooth colour pictures, as they are or after saving as JPEG."""
    images = [Image.fromarray(small).resize((64, 64)) for small in SMALL[:n]]
    for place, image in enumerate(images if quality else []):
        image.save(content := io.BytesIO(), "JPEG", quality=quality)
        images[place] = Image.open(content)
    return np.stack(images)


def test_a_picture_saved_again_stays_beside_its_original(tmp_path):
    loaded = datasets.load(saved(tmp_path, x=np.concatenate([photos(40), photos(20, quality=85)]), y=[*Y, *Y[:20]]))
    assert "Found 20 repeated images, 20 of them alike but not equal" in loaded.info.warnings[0]
    assert np.abs(loaded.train.x[:, None].astype(int) - loaded.test.x).mean(axis=(2, 3, 4)).min() > 20
    assert datasets.describe(saved(tmp_path, x=photos(40), y=Y)).warnings == ()


def test_a_picture_saved_again_in_the_test_part_is_named(tmp_path):
    test = np.concatenate([photos(4, quality=85), photos(40)[30:]])
    found = datasets.inspect(saved(tmp_path, x_train=photos(30), y_train=Y[:30], x_test=test, y_test=Y[:14]))
    assert found.cautions[0].startswith("Found 4 test images looking the same") and found.info.n_test == 14
