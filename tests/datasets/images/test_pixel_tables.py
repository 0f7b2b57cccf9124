import numpy as np
import pytest

from mlhw import datasets
from mlhw.datasets import limits
from mlhw.errors import InputError
from mlhw.spec import RunSpec
from mlhw.workloads.checks import check_pair

RANDOM = np.random.RandomState(0)
NOISE, LABELS = RANDOM.randint(0, 256, (24, 64)), np.arange(24) % 3
PIXELS = [f"pixel{n}" for n in range(64)]
GRID = [f"{row}x{column}" for row in range(1, 9) for column in range(1, 9)]


def write(tmp_path, header, rows, separator=",", encoding="utf-8"):
    lines = [separator.join(map(str, row)) for row in ([header] if header else []) + list(rows)]
    (tmp_path / "a.csv").write_text("\n".join(lines) + "\n", encoding=encoding)
    return str(tmp_path / "a.csv")


def labelled(values, labels=LABELS):
    return [[label, *row] for label, row in zip(labels.tolist(), values.tolist(), strict=True)]


def packed(values, form=" ".join):
    return [[label, form(map(str, row))] for label, *row in labelled(values)]


def samples(path):
    """Every image with its label, in an order that does not depend on the split."""
    loaded = datasets.load(path)
    parts = loaded.train, loaded.test
    return sorted(
        (int(loaded.info.classes[y]), *x.ravel().tolist()) for part in parts for x, y in zip(*part, strict=True)
    )


@pytest.mark.parametrize(
    ("header", "rows", "how"),
    [
        (["label", *PIXELS], labelled(NOISE), {}),
        (["label", *PIXELS], labelled(NOISE), {"separator": ";", "encoding": "utf-16"}),
        (["label", *PIXELS[::-1]], labelled(NOISE[:, ::-1]), {}),
        (["digit", *GRID], labelled(NOISE), {}),
        (["y", *(f"pixel_{name.replace('x', '_')}" for name in GRID)], labelled(NOISE), {}),
        (["label", *range(64)], labelled(NOISE), {}),
        (None, labelled(NOISE), {}),
        (None, [[*row, label] for label, *row in labelled(NOISE)], {}),
        (["id", "label", *PIXELS], [[f"p{n}", *row] for n, row in enumerate(labelled(NOISE))], {}),
        (["emotion", "pixels"], packed(NOISE), {}),
        (["kind", "data"], packed(NOISE, lambda cells: f'"[{", ".join(cells)}]"'), {}),
    ],
)
def test_pixels_become_images_that_a_cnn_and_an_mlp_can_learn(tmp_path, header, rows, how):
    path = write(tmp_path, header, rows, **how)
    info = datasets.describe(path)
    assert (info.kind, info.input_shape) == ("image", (1, 8, 8))
    assert samples(path) == sorted(map(tuple, labelled(NOISE)))
    for model in ("smallcnn", "mlp"):
        check_pair(RunSpec(model=model, dataset=path, device="cpu"), info)


@pytest.mark.parametrize("names", [None, [f"V{n}" for n in range(64)]])
def test_real_digits_are_recognised_by_their_neighbouring_pixels(tmp_path, names):
    x, y = datasets.load("digits").test
    values = np.rint(x.reshape(len(x), 64) / x.max() * 16).astype(int)
    path = write(tmp_path, names and [*names, "class"], [[*row, label] for label, *row in labelled(values, y)])
    info = datasets.describe(path)
    assert (info.input_shape, len(info.classes)) == ((1, 8, 8), 10)


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ([f"sensor{n}" for n in range(64)], NOISE),
        ([f"m{n}" for n in range(64)], RANDOM.normal(size=(24, 64)).round(4)),
        (None, RANDOM.rand(24, 64).round(4)),
        (None, RANDOM.randint(1, 6, (24, 64))),
        ([f"band{n}" for n in range(64)], 100 + RANDOM.randint(-4, 5, (24, 64)).cumsum(axis=1)),
    ],
    ids=["named-bytes", "measurements", "shares", "survey", "spectra"],
)
def test_64_measurements_stay_a_table(tmp_path, names, values):
    rows = [[*row, label] for label, *row in labelled(values)]
    assert datasets.describe(write(tmp_path, names and [*names, "label"], rows)).kind == "tabular"


@pytest.mark.parametrize("fault", ["no square", "no number"])
def test_pixels_that_make_no_image_stay_a_table_with_the_reason(tmp_path, fault):
    width = 60 if fault == "no square" else 64
    rows = labelled(NOISE[:, :width])
    for row in rows[::2]:
        row[5] = ""
    info = datasets.describe(write(tmp_path, ["label", *PIXELS[:width]], rows))
    assert info.kind == "tabular" and fault in info.warnings[0]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["planes", "interleaved"])
def test_colours_are_found_in_either_order(tmp_path, order):
    images = RANDOM.randint(0, 200, (24, 3, 1, 1)) + RANDOM.randint(0, 9, (24, 3, 4, 4))
    header = ["label", *(f"pixel{n:04}" for n in range(48))]
    path = write(tmp_path, header, labelled(images.transpose(order).reshape(24, -1)))
    assert samples(path) == sorted(map(tuple, labelled(images.reshape(24, -1))))


def test_fractions_become_images_too(tmp_path):
    path = write(tmp_path, ["label", *PIXELS], [[label, *row] for label, *row in labelled((NOISE / 255).round(4))])
    loaded = datasets.load(path, image_size=16)
    assert loaded.train.x.shape == (18, 1, 16, 16)


def test_a_column_of_parts_gives_the_test_part_and_a_broken_row_is_named(tmp_path):
    usage = ["PublicTest"] * 3 + ["Training"] * 18 + ["PrivateTest"] * 3
    rows = [[*row, part] for row, part in zip(packed(NOISE), usage, strict=True)]
    rows[5][1] = "1 2 3"
    path = write(tmp_path, ["emotion", "pixels", "Usage"], rows)
    loaded = datasets.load(path)
    assert (datasets.inspect(path).target, loaded.info.n_train) == ("emotion", 17)
    np.testing.assert_array_equal(loaded.test.x.reshape(6, 64), NOISE[[0, 1, 2, 21, 22, 23]])
    assert "Dropped 1 row with other than 64 pixel values, first line 7." in loaded.info.warnings


def test_pixels_without_labels_or_past_the_limit_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no column of labels"):
        datasets.describe(write(tmp_path, PIXELS, NOISE.tolist()))
    monkeypatch.setattr(limits, "MAX_PIXEL_VALUES", 1000)
    with pytest.raises(InputError, match="limit is 1,000"):
        datasets.describe(write(tmp_path, ["emotion", "pixels"], packed(NOISE)))


def test_a_row_that_is_cut_short_is_dropped_and_the_rest_are_images(tmp_path):
    rows = labelled(NOISE)
    path = write(tmp_path, ["label", *PIXELS], [*rows[:-1], rows[-1][:30]])
    assert samples(path) == sorted(map(tuple, rows[:-1]))


def test_an_embedding_in_one_cell_is_no_image(tmp_path):
    rows = [[*row, n % 5] for n, row in enumerate(packed(RANDOM.uniform(-1, 1, (24, 64)).round(4)))]
    assert datasets.describe(write(tmp_path, ["label", "image_embedding", "size"], rows)).kind == "tabular"
