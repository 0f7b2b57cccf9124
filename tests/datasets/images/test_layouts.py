"""Folders and zips as they are published. Each picture's brightness tells its class, so a label can be checked."""

import io
import zipfile
from itertools import count

import numpy as np
import pytest
from PIL import Image

from mlhw import datasets
from mlhw.datasets import cache, limits
from mlhw.datasets.images import decoding, parts
from mlhw.datasets.prepared import TargetError
from mlhw.errors import InputError

SEEDS = count()
PETS, BREEDS, VEHICLES = ("cat", "dog"), ("Abyssinian", "great_dane"), ("bullet_train", "bus", "car")
TRAINS, THINGS = ("bus", "car", "train"), ("beaker", "test tube", "train station")


def picture(shade=0, format="PNG"):
    pixels = np.random.RandomState(next(SEEDS)).randint(0, 40, (8, 8, 3)) + 80 * shade
    content = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(content, format)
    return content.getvalue()


def mask():
    content = io.BytesIO()
    Image.fromarray(np.tri(8, dtype=np.uint8) * 255).save(content, "PNG")
    return content.getvalue()


def pictures(pattern, n=4, classes=PETS):
    """`n` of each class. In the pattern, {c} is the class, {k} counts within it, and {i} counts through all."""
    names = [(c, k) for k in range(n) for c in classes]
    return {pattern.format(c=c, k=k, i=i): picture(classes.index(c)) for i, (c, k) in enumerate(names)}


def rows(header, pattern, n=4, classes=PETS):
    """The table for `pictures`. {y} is the class's number, and {hot} its one-hot cells."""
    lines = [header] if header else []
    for i, (c, k) in enumerate((c, k) for k in range(n) for c in classes):
        hot = ",".join(str(int(other == c)) for other in classes)
        lines.append(pattern.format(c=c, k=k, i=i, y=classes.index(c), hot=hot))
    return "\n".join([*lines, ""]).encode()


def under(prefix, files):
    return {prefix + name: content for name, content in files.items()}


def as_zip(tmp_path, files, name="set.zip"):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    return str(tmp_path / name)


def as_folder(tmp_path, files):
    for name, content in under("set/", files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return str(tmp_path / "set")


def read(path, **how):
    """The dataset's description, after checking that every image has the label of its brightness."""
    loaded = datasets.load(path, **how)
    for x, y in (loaded.train, loaded.test):
        assert (x.mean(axis=(1, 2, 3)) // 80).tolist() == y.tolist()
    return loaded.info


TRAIN, FLAT, NUMBERS = pictures("train/{c}/{k}.png"), pictures("images/p{i}x.png"), ("0", "1")
PARTS = TRAIN | pictures("test/{c}/{k}.png", 3)
PLAIN = pictures("{c}/{k}.png")
LABELS = {"labels.csv": rows("id,label", "p{i}x,{c}")}
# The files, the classes, the sizes of the two parts, and what must be said.
LAYOUTS = {
    "dogs-vs-cats": (
        pictures("train/{c}.{k}.jpg") | pictures("test1/{i}.jpg") | {"sampleSubmission.csv": rows("id,label", "{i},0")},
        PETS, (6, 2), ['"cat.0.jpg" is "cat"', 'Did not use "test1" (8 images)', "Took no labels"],
    ),
    "names-in-both-parts": (pictures("train/{c}_{k}.png") | pictures("valid/{c}_{k}.png", 3), PETS, (8, 6), ["valid"]),
    "number-then-class": (pictures("{i}_{c}.png"), PETS, (6, 2), []),
    "no-separator": (pictures("weather/{c}{k}.png"), PETS, (6, 2), []),
    "windows-numbering": (pictures("{c} ({k}).png"), PETS, (6, 2), []),
    "class-then-hash": (pictures("{c}_fa{i}e.png"), PETS, (6, 2), []),
    "digit-in-name": (pictures("{c}_{i}.png", 6, NUMBERS), NUMBERS, (9, 3), []),
    "digit-in-class": (pictures("{c}_{k}.png", 4, ("ok", "t1", "t2")), ("ok", "t1", "t2"), (9, 3), []),
    "numbered-subjects": (pictures("{c}1{k}_1.png") | pictures("{c}1{k}_2.png"), PETS, (12, 4), []),
    "moved-to-val": (
        pictures("train/p{i}x.png") | pictures("val/t{i}x.png", 3)
        | {"train.csv": LABELS["labels.csv"] + rows("", "t{i}x,{c}", 3)},
        PETS, (8, 6), ['"val" is the test part'],
    ),
    "stray-folder": (pictures("images/{c}_{k}.png") | {"docs/logo.png": picture()}, PETS, (6, 2), ["docs/logo.png"]),
    "oxford-pets": (
        pictures("images/{c}_{k}.jpg", 4, BREEDS)
        | {f"annotations/trimaps/{c}_{k}.png": mask() for c in BREEDS for k in range(4)}
        | {
            "annotations/list.txt": rows("#Image CLASS-ID SPECIES", "{c}_{k} {y} {y}", 4, BREEDS),
            "annotations/test.txt": rows("", "{c}_{k} {y} {y}", 2, BREEDS),
        },
        BREEDS, (4, 4), ["8 masks", "annotations/test.txt"],
    ),
    "intel-scenes": (
        pictures("seg_train/seg_train/{c}/{k}.png") | pictures("seg_test/seg_test/{c}/{k}.png", 3)
        | pictures("seg_pred/seg_pred/{i}.png"),
        PETS, (8, 6), ['Did not use "seg_pred" (8 images)'],
    ),
    "parts-inside-classes": (pictures("{c}/train/{k}.png") | pictures("{c}/test/{k}.png", 3), PETS, (8, 6), []),
    "class-and-part-in-one": (pictures("{c}_train/{k}.png") | pictures("{c}_test/{k}.png", 3), PETS, (8, 6), []),
    "part-and-class-in-one": (pictures("train_{c}/{k}.png") | pictures("test_{c}/{k}.png", 3), PETS, (8, 6), []),
    "german-parts": (
        pictures("Trainingsdaten/{c}/{k}.png") | pictures("Testdaten/{c}/{k}.png", 3), PETS, (8, 6), [],
    ),
    "chinese-parts": (pictures("训练集/{c}/{k}.png") | pictures("测试集/{c}/{k}.png", 3), PETS, (8, 6), []),
    "classes-inside-folds": (pictures("fold_1/{c}/{k}.png") | pictures("fold_2/{c}/{k}.png"), PETS, (12, 4), []),
    "stray-beside-the-data": (under("data/", PLAIN) | {"docs/logo.png": picture()}, PETS, (6, 2), ["docs/logo.png"]),
    "trains-in-each-part": (
        pictures("train/{c}/{k}.png", 4, TRAINS) | pictures("test/{c}/{k}.png", 3, TRAINS), TRAINS, (12, 9), [],
    ),
    "test-tubes": (pictures("{c}/{k}.png", 4, THINGS), THINGS, (9, 3), []),
    "words-before-a-width": (
        FLAT | {"daten.csv": rows("Datei,Breite,Tierart", "p{i}x,4{k},{c}")}, PETS, (6, 2), ['"Tierart" is predicted'],
    ),
    "test-beside-classes": (PLAIN | pictures("Testing/{c}/{k}.png", 3), PETS, (8, 6), []),
    "flat-test-beside-classes": (PLAIN | pictures("test1/{i}.png"), PETS, (6, 2), ['"test1"', "never a class"]),
    "flat-test-inside-train": (TRAIN | pictures("train/valid/{i}.png"), PETS, (6, 2), ['"valid"']),
    "bullet-train": (pictures("{c}/{k}.png", 4, VEHICLES), VEHICLES, (9, 3), []),
    "valid-and-invalid": (pictures("{c}/{k}.png", 4, ("invalid", "valid")), ("invalid", "valid"), (6, 2), []),
    "flat-test-and-val": (TRAIN | pictures("test/{i}.png") | pictures("val/{c}/{k}.png", 3), PETS, (8, 6), ["val"]),
    "val-other-names": (
        TRAIN | pictures("val/{c}/{k}.png", 3, ("1", "2")), PETS, (6, 2), ['its classes, "1", "2", are not those'],
    ),
    "counted-test-files": (
        pictures("train/{c}/{k}.png", 4, NUMBERS) | pictures("test/test_{i}.png", 1), NUMBERS, (6, 2), ['use "test"'],
    ),
    "nested-copy": (PLAIN | under("pets/", PLAIN), PETS, (6, 2), ['"pets" (8 images): like a nested copy']),
    "chest-x-ray": (under("xray/", PARTS | under("xray/", PARTS)), PETS, (8, 6), ["nested copy"]),
    "copy-beside": (under("pets/", PLAIN) | under("data/pets/", PLAIN), PETS, (6, 2), ["2 copied folders"]),
    "copied-class": (
        PLAIN | {name.replace("cat", "cat - Copy"): content for name, content in PLAIN.items()},
        PETS, (6, 2), ['"cat - Copy" has the same files as "cat"'],
    ),
    "busi": (
        pictures("{c}/{c} ({k}).png") | {f"{c}/{c} ({k})_mask.png": mask() for c in PETS for k in range(4)}
        | {"cat/cat (1)_mask_1.png": mask()},
        PETS, (6, 2), ["Left out 9 masks"],
    ),
    "masks-by-their-look": (PLAIN | {name.replace(".", "_m."): mask() for name in PLAIN}, PETS, (6, 2), ["8 masks"]),
    "masks-by-suffix": (pictures("{c}/{k}.jpg") | dict.fromkeys(PLAIN, mask()), PETS, (6, 2), ["8 masks"]),
    "mask-folders": (
        pictures("{c}/images/{k}.png") | {name.replace("/", "/masks/"): mask() for name in PLAIN},
        PETS, (6, 2), ["8 masks"],
    ),
    "masks-with-other-names": (PLAIN | {f"{c}/masks/m{k}.png": mask() for c in PETS for k in (0, 1)}, PETS, (6, 2), []),
    "a-photo-named-mask": (PLAIN | {"cat/in a mask.png": picture()}, PETS, (6, 3), ["Kept 1 image"]),
    "faces-with-masks": (pictures("{c}/{k}.png", 4, ("face", "mask")), ("face", "mask"), (6, 2), []),
    "avif": (
        PLAIN | {f"fox/{k}.avif": picture(2, "AVIF") for k in range(4)}, ("cat", "dog", "fox"), (9, 3), [],
    ),
    "unread-class": (PLAIN | {"fox/1.heic": b"x"}, PETS, (6, 2), ['Nothing in "fox" is used']),
    "damaged-class": (PLAIN | {"fox/1.png": b"x"}, PETS, (6, 2), ['no training image of "fox"']),
    "tiny-imagenet": (
        pictures("train/{c}/images/{c}_{k}.png") | pictures("val/images/val_{i}.png", 3)
        | pictures("test/images/test_{i}.png")
        | {"val/val_annotations.txt": rows("", "val_{i}.png\t{c}\t0\t{k}\t7\t7", 3), "wnids.txt": b"cat\ndog\n"}
        | {f"train/{c}/{c}_boxes.txt": rows("", "{c}_{k}.png\t0\t{k}\t7\t7", 4, (c,)) for c in PETS},
        PETS, (8, 6), ['"val" is the test part', "val_annotations.txt", 'Did not use "test"'],
    ),
    "cifar-10": (
        pictures("train/{i}.png") | pictures("test/{i}.png", 6)
        | {"trainLabels.csv": rows("id,label", "{i},{c}"), "sampleSubmission.csv": rows("id,label", "{i},cat", 6)},
        PETS, (6, 2), ['"label" of "trainLabels.csv"', 'Did not use "test" (12 images)'],
    ),
    "same-numbers-in-test": (
        pictures("train/{i}.png") | pictures("test/{i}.png", 6) | {"labels.csv": rows("id,label", "{i},{c}", 6)},
        PETS, (6, 2), ['Did not use "test"', "no single image for 4 rows"],
    ),
    "plant-pathology": (
        pictures("images/Train_{i}.png") | pictures("images/Test_{i}.png", 2)
        | {"train.csv": rows("image_id,cat,dog", "Train_{i},{hot}"), "test.csv": rows("image_id", "Test_{i}", 2)}
        | {"sample_submission.csv": rows("image_id,cat,dog", "Test_{i},0.5,0.5", 2)},
        PETS, (6, 2), ["one-hot", "Skipped 4 images with no label"],
    ),
    "a-table-for-each-part": (
        pictures("train/{i}.png") | pictures("test/{i}.png", 3)
        | {"train.csv": rows("file,kind", "{i}.png,{c}"), "test.csv": rows("file,kind", "{i}.png,{c}", 3)},
        PETS, (8, 6), ['"kind" of "test.csv"'],
    ),
    "placeholders-for-test": (
        pictures("train/{i}.png") | pictures("test/{i}.png", 3)
        | {"train.csv": rows("id,label", "{i},{c}"), "test.csv": rows("id,label", "{i},cat", 3)},
        PETS, (6, 2), ['Did not use "test"'],
    ),
    "two-tables-one-folder": (
        FLAT | pictures("images/t{i}x.png", 3)
        | {"train.csv": rows("id,label", "p{i}x,{c}"), "val.csv": rows("id,label", "t{i}x,{c}", 3)},
        PETS, (8, 6), ['"val.csv" sets aside'],
    ),
    "column-of-parts": (
        FLAT | pictures("images/t{i}x.png", 3)
        | {"all.csv": rows("id,split,label", "p{i}x,train,{c}") + rows("", "t{i}x,test,{c}", 3)},
        PETS, (8, 6), ["sets aside"],
    ),
    "shards": (
        pictures("images_part_{k}/p{i}x.png") | {"meta.csv": rows("image,kind,age", "p{i}x,{c},{k}")},
        PETS, (6, 2), ['It could also be "age"'],
    ),
    "windows-paths": (FLAT | {"a.csv": rows("path;class", "C:\\set\\images\\P{i}X.PNG;{c}")}, PETS, (6, 2), []),
    "lost-zeros": (pictures("img/000{i}.png") | {"a.csv": rows("id,label", "{i},{y}")}, NUMBERS, (6, 2), []),
    "no-header": (FLAT | {"a.csv": rows("", "p{i}x.png,{c}")}, PETS, (6, 2), []),
    "utf-16": (FLAT | {"a.txt": rows("id\tlabel\r", "p{i}x\t{c}\r").decode().encode("utf-16")}, PETS, (6, 2), []),
    "row-numbers": (
        pictures("img/{i}.png")
        | {"a.csv": b",id,label\n" + b"".join(b"%d,%d,%d\n" % (7 - i, i, i % 2) for i in range(8))},
        NUMBERS, (6, 2), [],
    ),
    "disputed": (
        FLAT | {"labels.csv": LABELS["labels.csv"] + b"p0x,dog\ngone,cat\n"},
        PETS, (5, 2), ["several labels", '"gone"'],
    ),
    "names-beside-metadata": (
        pictures("{c}.{k}.png") | {"meta.csv": rows("file,age", "{c}.{k}.png,{k}")}, PETS, (6, 2), ['target: "age"'],
    ),
    "labels-over-folders": (pictures("patient{k}/p{i}x.png") | LABELS, PETS, (6, 2), ['of "labels.csv"']),
    "folders-beside-metadata": (
        pictures("{c}/p{i}x.png") | {"meta.csv": rows("file,age", "p{i}x.png,{k}")}, PETS, (6, 2), ['target: "age"'],
    ),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_image_gets_its_own_label_and_part_in_a_folder_and_in_any_zip(tmp_path, layout):
    files, classes, sizes, said = LAYOUTS[layout]
    info = read(as_folder(tmp_path, files))
    assert (info.classes, (info.n_train, info.n_test)) == (classes, sizes)
    notes = " ".join(info.warnings)
    assert [words for words in said if words not in notes] == [], notes
    windows = {name.replace("/", "\\"): content for name, content in files.items()} | {"Thumbs.db": b"x"}
    assert read(as_zip(tmp_path, windows)).warnings == info.warnings
    macos = under("test/", files) | {f"__MACOSX/test/._{name}": b"x" for name in files} | {"test/.DS_Store": b"x"}
    assert read(as_zip(tmp_path, macos, "mac.zip")).fingerprint == info.fingerprint


@pytest.mark.parametrize("files", [LAYOUTS["val-other-names"][0], TRAIN | {"val/cat/1.png": b"x"}])
def test_a_folder_that_is_not_tested_on_is_not_called_the_test_part(tmp_path, files):
    found = datasets.inspect(as_zip(tmp_path, files))
    assert not found.has_test_part and "is the test part" not in " ".join(found.info.warnings)


@pytest.mark.parametrize(
    ("name", "part"),
    [
        *[(name, "train") for name in ("Training", "seg_train", "train2017", "TrainingData", "train_v2", "Train (1)")],
        *[(name, "test") for name in ("test1", "PublicTest", "test-jpg", "testset", "Prueba", "Ｔｅｓｔ")],
        *[(name, "validation") for name in ("valid", "val_images", "Validación")],
        *[
            (name, None)
            for name in ("contest", "invalid", "trains", "train_station", "test tube", "valley", "predator")
        ],
    ],
)
def test_names_of_parts(name, part):
    assert parts.part_of(name) == part


def test_the_target_chooses_the_column_and_may_be_a_quantity(tmp_path):
    path = as_zip(tmp_path, FLAT | {"a.csv": rows("id,label,pet,weight", "p{i}x,k{k},{c},{i}.5")})
    found = datasets.inspect(path)
    assert (found.target, found.targets) == ("label", ("label", "pet", "weight"))
    assert datasets.describe(path, "label").fingerprint == found.info.fingerprint
    assert read(path, target="Pet").classes == read(path, ignore=("label",)).classes == PETS
    loaded = datasets.load(path, target="weight")
    assert loaded.info.is_regression and loaded.info.input_shape == (3, 8, 8)
    weights = loaded.train.y * loaded.preprocessing.target_std + loaded.preprocessing.target_mean
    assert (weights // 1 % 2).tolist() == (loaded.train.x.mean(axis=(1, 2, 3)) // 80).tolist()
    with pytest.raises(TargetError, match="Did you mean pet") as refusal:
        datasets.describe(path, "pets")
    assert refusal.value.targets == found.targets


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (pictures("train/{i}.png") | pictures("test1/{i}.png"), '"test1", "train", is never a class'),
        (pictures("IMG_{k}_{i}.png") | pictures("DSC_{i}.png"), "neither their names nor a table"),
        (pictures("Train_{i}.png") | pictures("Test_{i}.png"), "neither their names nor a table"),
        (FLAT | {"sample_submission.csv": LABELS["labels.csv"]}, "Took no labels"),
        (FLAT | {"a.csv": rows("id,label", "other{i},{c}")}, 'No column of "a.csv" names'),
        (FLAT | {"a.csv": b"id,label\np0x,cat\np1x,dog,more\n"}, "Line 3 of a.csv"),
        (FLAT | {"a.csv": rows("id", "p{i}x")}, 'No column of "a.csv" gives labels'),
        ({"train.7z": b"x", "trainLabels.csv": LABELS["labels.csv"]}, "archives of its own"),
        ({"train.zip": b"x", "sampleSubmission.csv": LABELS["labels.csv"]}, "archives of its own"),
        ({f"{k}.dcm": b"x" for k in range(8)} | LABELS, "no images .* that can be read"),
    ],
)
def test_images_without_classes_are_refused_by_the_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        datasets.describe(as_zip(tmp_path, files))


def test_a_table_of_labels_past_the_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LABEL_TABLE_BYTES", 10)
    monkeypatch.setattr(decoding, "decode", None)
    with pytest.raises(InputError, match="the limit for a table of labels"):
        datasets.describe(as_zip(tmp_path, FLAT | LABELS))


def test_a_table_with_an_illustration_beside_it_is_a_table(tmp_path):
    arff = b"@relation pets\n@attribute size numeric\n@attribute class {cat,dog}\n@data\n" + rows("", "{i}.5,{c}")
    info = datasets.describe(as_zip(tmp_path, {"pets.arff": arff, "logo.png": picture()}))
    assert (info.kind, info.classes) == ("tabular", PETS) and "logo.png" in info.warnings[-1]


def test_what_was_cached_under_older_rules_is_read_again_and_deleted(tmp_path, home, monkeypatch):
    path = as_zip(tmp_path, PLAIN | {f"fox/{k}.avif": picture(2, "AVIF") for k in range(4)})
    with monkeypatch.context() as older:
        older.setattr(cache, "RULES", cache.RULES - 1)
        older.setattr(decoding, "SUFFIXES", decoding.SUFFIXES - {".avif"})
        assert datasets.describe(path).classes == datasets.describe(path, image_size=4).classes == PETS
    assert datasets.describe(path).classes == (*PETS, "fox")
    assert len(list(home.rglob("x.bin"))) == 1


def test_a_table_of_labels_by_itself_points_to_its_folder(tmp_path):
    folder = as_folder(tmp_path, FLAT | {"labels.csv": rows("file,label", "p{i}x.png,{c}")})
    with pytest.raises(InputError, match="give the folder that has them"):
        datasets.describe(f"{folder}/labels.csv")


def test_one_hot_columns_are_one_target_and_not_offered_singly(tmp_path):
    path = as_zip(tmp_path, LAYOUTS["plant-pathology"][0])
    found = datasets.inspect(path)
    assert (found.target, found.targets) == (None, ())
    assert read(path, target="dog").classes == NUMBERS
