import io
import struct
import zipfile
import zlib
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from mlhw import datasets
from mlhw.datasets import cache, disk, limits
from mlhw.datasets.images import decoding
from mlhw.errors import InputError


def encoded(image, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def noise(seed, format="PNG", side=16):
    return encoded(Image.fromarray(np.random.RandomState(seed).randint(0, 256, (side, side, 3), np.uint8)), format)


def pets(prefix="", n=4):
    is_part = not prefix.startswith("download")  # each part has pictures of its own
    return {
        f"{prefix}{pet}/{k}.png": noise(k + 50 * len(pet) + 1000 * sum(prefix.encode()) * is_part)
        for pet in ("cat", "doggy")
        for k in range(n)
    }


@pytest.fixture(params=["folder", "zip"])
def write(request, tmp_path):
    return lambda files: (as_folder if request.param == "folder" else as_zip)(tmp_path, files)


def as_folder(tmp_path, files):
    for name, content in files.items():
        (path := tmp_path / "pictures" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return str(tmp_path / "pictures")


def as_zip(tmp_path, files):
    with zipfile.ZipFile(tmp_path / "pictures.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return str(tmp_path / "pictures.zip")


def test_damaged_images_are_found_named_skipped_and_counted(write):
    whole = noise(1, "JPEG", side=128)
    bad = {"cat/half.jpg": whole[: len(whole) // 2], "cat/empty.jpg": b"", "doggy/text.jpg": b"404 Not Found"}
    path = write(pets() | bad)
    info = datasets.describe(path)
    assert info.class_counts == (4, 4)
    (warning,) = [warning for warning in info.warnings if "Skipped 3 damaged" in warning]
    assert all(name in warning for name in bad)
    assert datasets.load(path).train.x.shape == (6, 3, 16, 16)


def test_mixed_modes_depths_and_sizes_become_one_format_with_their_content(write):
    """Every picture is dark on the left and light on the right."""
    halves = np.repeat([[64, 192]], 20, axis=1).repeat(30, axis=0).astype(np.uint8)
    grey, turned = Image.fromarray(halves), Image.Exif()
    turned[0x0112] = 6
    pictures = {
        "grey.png": encoded(grey),
        "large.JPG": encoded(grey.convert("RGB").resize((900, 500)), "JPEG"),
        "cmyk.jpeg": encoded(grey.convert("CMYK"), "JPEG"),
        "palette.gif": encoded(grey.convert("RGB").quantize(4), "GIF"),
        "alpha.png": encoded(grey.convert("RGBA")),
        "ink.png": encoded(Image.merge("LA", [Image.new("L", grey.size), Image.fromarray(255 - halves)])),
        "deep.png": encoded(Image.fromarray(halves.astype(np.uint16) * 257)),
        "float.tif": encoded(Image.fromarray(halves.astype(np.float32) / 255), "TIFF"),
        "phone.jpg": encoded(grey.rotate(90, expand=True), "JPEG", exif=turned),
    }
    loaded = datasets.load(write({f"{c}/{n}": v for c in "ab" for n, v in pictures.items()}), image_size=16)
    x = np.concatenate([loaded.train.x, loaded.test.x])
    assert (x.shape, x.dtype) == ((18, 3, 16, 16), np.uint8)
    np.testing.assert_allclose(x[..., :6], 64, atol=4)
    np.testing.assert_allclose(x[..., 10:], 192, atol=4)


def test_clutter_and_wrappers_change_nothing(write, tmp_path):
    clutter = ["cat/._1.png", ".ipynb_checkpoints/0.png", "cat/.ipynb_checkpoints/0.png", "cat/Thumbs.db"]
    files = pets("download/pets/") | {f"download/pets/{name}": noise(0) for name in clutter}
    info = datasets.describe(write(files | {"__MACOSX/download/cat/1.png": b"x"}))
    assert (info.classes, info.class_counts, info.warnings) == (("cat", "doggy"), (4, 4), ())
    assert info.fingerprint == datasets.describe(as_folder(tmp_path / "clean", pets())).fingerprint


@pytest.mark.parametrize(
    ("files", "sizes", "said"),
    [
        (pets("train/") | pets("test/", 3) | pets("val/", 1), (8, 6), 'Did not use "val"'),
        (pets("Training/") | pets("valid/", 3), (8, 6), '"valid" is the test part'),
        (pets("seg_train/seg_train/") | pets("seg_test/seg_test/", 3), (8, 6), ""),
        (pets("train/") | {"test/1.png": noise(1)}, (6, 2), 'Did not use "test"'),
        (pets("train/") | {"test/Cat/1.png": noise(1), "test/fox/1.png": noise(2)}, (8, 1), '"fox"'),
        (pets() | {f"train/{k}.png": noise(k) for k in range(4)}, (6, 2), "never a class: rename it"),
    ],
    ids=["three-parts", "validation", "doubled", "unlabelled-test", "unseen-class", "pictures-of-trains"],
)
def test_training_and_test_parts_are_recognised(tmp_path, files, sizes, said):
    loaded = datasets.load(as_zip(tmp_path, files))
    assert (len(loaded.train.y), len(loaded.test.y)) == sizes == (loaded.info.n_train, loaded.info.n_test)
    assert said in " ".join(loaded.info.warnings)


@pytest.mark.parametrize("files", [pets(n=8), pets("train/") | pets("test/", 2)], ids=["split-by-seed", "own-parts"])
def test_a_large_folder_streams_the_same_images_from_disk(tmp_path, monkeypatch, home, files):
    path = as_folder(tmp_path, files)
    resident = datasets.load(path, seed=2)
    assert resident.mean == pytest.approx(resident.train.x.mean(axis=(0, 2, 3)) / 255)
    monkeypatch.setattr(disk, "stream_above_bytes", lambda: 1000)
    monkeypatch.setattr(decoding, "decode", None)  # decoding happens once
    datasets.load(path, seed=1)
    streamed = datasets.load(path, seed=2)
    assert streamed.info.streamed and isinstance(streamed.test.x, np.memmap) and not streamed.train.x.flags.writeable
    for ours, theirs in zip((*streamed.train, *streamed.test), (*resident.train, *resident.test), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert len(list(home.rglob("seed-*"))) <= 1


def test_a_new_image_is_noticed_and_a_loop_of_links_is_not_followed(tmp_path):
    path = as_folder(tmp_path, pets())
    (tmp_path / "pictures" / "cat" / "loop").symlink_to(path)
    before = datasets.describe(path)
    as_folder(tmp_path, {"cat/new.png": noise(99)})
    assert (before.class_counts, datasets.describe(path).class_counts) == ((4, 4), (5, 4))
    assert [label for label, _ in datasets.sample_images(path, 3)] == ["cat", "doggy", "cat"]


def test_training_sees_a_change_to_a_large_folder_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MANY_FILES", 1)
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=count().__next__))
    path = as_folder(tmp_path, pets())
    datasets.describe(path)
    as_folder(tmp_path, {"cat/new.png": noise(99)})
    assert (datasets.describe(path).n_samples, datasets.load(path).info.n_samples) == (8, 9)


def claiming_size(side):
    png = noise(0)
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({f"cat/{k}.png": noise(k) for k in range(4)}, 'only one class, "cat"'),
        ({f"{k}.png": noise(k) for k in range(4)}, "not in class folders"),
        ({"notes.doc": b"x"}, "no images"),
        ({"train.csv": b"x", "test.csv": b"x"}, "several tables"),
        (dict.fromkeys(pets(), b"x"), "None of the 8 images"),
        (pets() | {"cat/huge.png": claiming_size(13_200)}, "170 megapixels"),
        (pets() | {"cat/huge.png": claiming_size(60_000)}, "170 megapixels"),
        (pets() | {"../escaped.png": noise(0)}, "leads outside"),
        (pets() | {"cat\\..\\..\\escaped.png": noise(0)}, "leads outside"),
    ],
)
def test_what_cannot_be_used_is_named_and_leaves_nothing_behind(tmp_path, home, files, message):
    with pytest.raises(InputError, match=message):
        datasets.describe(as_zip(tmp_path, files))
    assert not list(tmp_path.rglob("*.png")) and not list(home.rglob("x.bin"))


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_FILES", "MAX_CLASSES", "MAX_IMAGE_BYTES"])
def test_an_archive_past_a_limit_is_refused_before_decoding(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    monkeypatch.setattr(decoding, "decode", None)
    with pytest.raises(InputError, match="limit"):
        datasets.describe(as_zip(tmp_path, pets()))
