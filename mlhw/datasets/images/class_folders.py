"""Assign each image to a class and to the training or test part, by the folders that it lies in."""

import re
from collections import defaultdict
from typing import NamedTuple

from mlhw.datasets.images.file_trees import File
from mlhw.datasets.spelling import shown, some
from mlhw.errors import InputError
from mlhw.units import counted

_PARTS = {
    "train": r"train(ing)?|entrenamiento",
    "test": r"test(ing)?|prueba",
    "validation": r"val|valid|validation|validaci[oó]n|dev|eval",
}


class Placed(NamedTuple):
    file: File
    label: str
    is_test: bool


def place(name: str, images: list[File], notes: list[str]) -> list[Placed]:
    """Give each image its class and its part. The training images come first."""
    loose: list[File] = []
    folders, depth = _folders(images, 0, loose)
    # A folder that holds images directly is a class, even one of trains.
    parts = {
        part: folder
        for folder, files in sorted(folders.items(), reverse=True)
        for part, words in _PARTS.items()
        if re.fullmatch(rf"(.*[ _-])?({words})([ _-]?(set|data|images))?", folder.lower())
        and any(len(file.parts) > depth + 2 for file in files)
    }
    if "train" in parts:
        test = parts.get("test") or parts.get("validation")
        class_folders, _ = _folders(folders[parts["train"]], depth + 1, loose)
        placed = _labelled(class_folders, is_test=False)
        if test:
            class_folders, _ = _folders(folders[test], depth + 1, loose)
            placed += _labelled(class_folders, is_test=True)
        if test and "test" not in parts:
            notes.append(f"The folder {shown(test)} is the test part.")
        if unused := [folder for folder in folders if folder not in (parts["train"], test)]:
            notes.append(f"Did not use {some(unused)}: neither the training part nor a labelled test part.")
    else:
        placed = _labelled(folders, is_test=False)
    if not placed:
        raise InputError(
            f"The images in {name} are not in class folders. Give each class a folder, as in cats/1.jpg and dogs/2.jpg."
        )
    if loose:
        notes.append(f"Skipped {counted(len(loose), 'image')} in no class folder: {some([f.name for f in loose])}.")
    return placed


def _folders(files: list[File], depth: int, loose: list[File]) -> tuple[dict[str, list[File]], int]:
    """Group files by folder, after stepping into any lone wrapper, and give that depth. The rest go to `loose`."""
    while True:
        folders: dict[str, list[File]] = defaultdict(list)
        for file in files:
            if len(file.parts) > depth + 1:
                folders[file.parts[depth]].append(file)
            else:
                loose.append(file)
        if len(folders) != 1:
            return folders, depth
        (files,) = folders.values()
        if all(len(file.parts) == depth + 2 for file in files):
            return folders, depth
        depth += 1


def _labelled(folders: dict[str, list[File]], *, is_test: bool) -> list[Placed]:
    return [Placed(file, label, is_test) for label, files in folders.items() for file in files]
