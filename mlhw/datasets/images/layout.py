"""Give each image of a folder or zip its label and its part, and account for every image that gets neither."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mlhw.datasets.images import class_folders, parts
from mlhw.datasets.images.file_trees import TABLE_SUFFIXES, File
from mlhw.datasets.images.labelling import Labelling
from mlhw.datasets.images.parts import HELD_OUT, Located, Part
from mlhw.datasets.prepared import TargetError, Wanted, columns_to_ignore
from mlhw.datasets.spelling import key, shown, some
from mlhw.errors import InputError, unknown
from mlhw.units import counted

if TYPE_CHECKING:
    from mlhw.datasets.images.label_tables import Listing

WAYS_TO_LABEL = (
    "Give each class a folder (cats/1.jpg), begin each name with its class (cat.1.jpg), or add a CSV that has each "
    "file's name and label."
)
_NOT_TRAINED_ON: tuple[Part, ...] = (*HELD_OUT, "unlabelled")
_NEVER_A_CLASS = "A folder named as a part is never a class: rename it if it is one."


class Placed(NamedTuple):
    file: File
    label: str
    is_test: bool


class Layout(NamedTuple):
    placed: list[Placed]  # the training images first
    test_note: str | None  # true once a test image has been decoded
    tables: list[File]  # that were read for labels
    target: str | None = None
    targets: tuple[str, ...] = ()
    is_quantity: bool = False


class NoClassesError(InputError):
    """Neither folders, names nor a table give the images' classes."""


def arrange(name: str, images: list[File], files: list[File], wanted: Wanted, folder: Path, notes: list[str]) -> Layout:
    """Place the `images`, with the help of any table among all the `files`."""
    located = parts.locate(images)
    listings = []
    if any(file.suffix in TABLE_SUFFIXES for file in files):
        from mlhw.datasets.images import label_tables  # pyarrow is slow to import

        listings = label_tables.read(files, located, wanted, folder, notes)
    _check_columns(name, listings, wanted)
    found = Labelling(located, listings, notes)
    pools: list[Part | None] = ["train", None] if "train" in found.parts else [None, "validation", "test"]
    for part in pools:
        if (pool := found.in_part(part)) and found.label_training(pool, wanted.target):
            break
    else:
        raise _no_classes(name, located, listings, wanted, notes)
    if part in HELD_OUT:
        notes.append(f"No folder is named as the training part, so {some(found.origins_of(pool))} is trained on.")
    in_pool = set(pool)
    training = [at for at in pool if found.parts[at] == "train" and at in found.labels]
    if unlabelled := [located[at].file.name for at in pool if at not in found.labels]:
        lacking = "with no label in a table" if found.main else "in no class folder and with no class in its name"
        notes.append(f"Skipped {counted(len(unlabelled), 'image')} {lacking}: {some(unlabelled, 4)}.")
    classes = {key(label) for label in {found.labels[at] for at in training}}
    for held_out in HELD_OUT:
        if group := [at for at in found.in_part(held_out) if at not in in_pool]:
            found.label_held_out(group, classes)
    test, test_note = _choose_test_part(found, classes, in_pool)
    _account_for_the_rest(found, [at for at in range(len(located)) if at not in in_pool])
    placed = [Placed(located[at].file, found.labels[at], False) for at in training]
    placed += [Placed(located[at].file, found.labels[at], True) for at in test]
    layout = Layout(placed, test_note, [listing.file for listing in found.used])
    if found.main is None or found.main.choice is None:
        return layout
    choice = found.main.choice
    return layout._replace(
        target=choice.column, targets=choice.among(found.main.targets), is_quantity=found.is_quantity
    )


def _choose_test_part(found: Labelling, classes: set[str], in_pool: set[int]) -> tuple[list[int], str | None]:
    """The test images, and a sentence that says which they are. What is not used is noted, with the reason."""
    test: list[int] = []
    test_note = None
    for part in _NOT_TRAINED_ON:
        group = [at for at in found.in_part(part) if at in found.labels or at not in in_pool]
        if not group:
            continue
        origins = found.origins_of(group)
        labelled = [at for at in group if at in found.labels] if part != "unlabelled" else []
        known = [at for at in labelled if found.is_quantity or key(found.labels[at]) in classes]
        if test or not known:
            reason = "there is a test part already." if known else _why_unlabelled(found, group)
            found.notes.append(f"Did not use {some(origins)} ({counted(len(group), 'image')}): {reason}")
            continue
        test = known
        if any(at in in_pool for at in test):
            test_note = f"The test part is the {counted(len(test), 'image')} that {some(origins)} sets aside."
        elif part != "test" or len(origins) > 1:
            test_note = f"The folder {shown(origins[0])} is the test part."
            if len(origins) > 1:
                test_note = f"The folders {some(origins)} are the test part."
        if strangers := sorted({found.labels[at] for at in set(labelled).difference(known)}):
            n_images = counted(len(labelled) - len(known), "test image")
            found.notes.append(f"Left out {n_images} of classes that have no training images: {some(strangers)}.")
        if bare := [found.images[at].file.name for at in group if at not in found.labels]:
            found.notes.append(f"Skipped {counted(len(bare), 'test image')} with no label: {some(bare, 4)}.")
    return test, test_note


def _why_unlabelled(found: Labelling, group: list[int]) -> str:
    if found.parts[group[0]] == "unlabelled":
        return "its name says that it is for predictions."
    labels = [found.labels.get(at) for at in group]
    if not any(labels):
        labels = class_folders.classes_in([found.images[at].folders for at in group]) or []
    if names := sorted(set(filter(None, labels))):
        return f"its classes, {some(names, 4)}, are not those of the training images. Name them alike to test on it."
    beside_classes = not any(image.part == "train" for image in found.images) and found.main is None
    return "no folder, name or table gives the classes of its images." + (
        f" {_NEVER_A_CLASS}" if beside_classes else ""
    )


def _account_for_the_rest(found: Labelling, outside: list[int]) -> None:
    """Note the images that lie in no part, or in a training folder that has no classes."""
    by_folder: dict[str, int] = defaultdict(int)
    loose = []
    for image in (found.images[at] for at in outside if found.images[at].part is None):
        if image.folders:
            by_folder[image.folders[0]] += 1
        else:
            loose.append(image.file.name)
    if by_folder:
        n_images = counted(sum(by_folder.values()), "image")
        found.notes.append(f"Did not use {some(sorted(by_folder))} ({n_images}): neither a training nor a test part.")
    if loose:
        found.notes.append(f"Skipped {counted(len(loose), 'image')} in no class folder: {some(loose)}.")
    if unused := [at for at in outside if found.images[at].part == "train"]:
        found.notes.append(
            f"Did not use {some(found.origins_of(unused))} ({counted(len(unused), 'image')}). {_NEVER_A_CLASS}"
        )


def _check_columns(name: str, listings: Sequence["Listing"], wanted: Wanted) -> None:
    header = [column for listing in listings for column in listing.header]
    if wanted.ignore and not header:
        raise InputError(f"{name} holds images and no table of labels, so it has no column to ignore.")
    columns_to_ignore(name, header, wanted.ignore)


def _no_classes(
    name: str, images: list[Located], listings: list["Listing"], wanted: Wanted, notes: list[str]
) -> InputError:
    targets = list(dict.fromkeys(target for listing in listings for target in listing.targets))
    if wanted.target is not None:
        if not targets:
            return TargetError(f"{name} holds images, and no table of their labels. Leave the target out.")
        return TargetError(str(unknown("target column", wanted.target, targets)), targets)
    if listings:
        tables = some([listing.file.name for listing in listings], 3)
        return InputError(f"No column of {tables} gives labels for the training images of {name}. {WAYS_TO_LABEL}")
    last = {image.file.folder[-1:] for image in images if image.part in (None, "train")}
    lone = next(iter(last))[0] if len(last) == 1 and () not in last else ""
    if lone and not parts.part_of(lone) and not parts.is_container(lone):
        fault = f"{name} has only one class, {shown(lone)}, and training needs at least two."
    else:
        fault = f"The images in {name} are not in class folders, and neither their names nor a table gives classes."
    if named := sorted({image.part_folder for image in images if image.part}):
        fault += f" A folder named as a part, as {some(named, 3)}, is never a class: rename it if it is one."
    return NoClassesError(" ".join([fault, *notes, WAYS_TO_LABEL]))
