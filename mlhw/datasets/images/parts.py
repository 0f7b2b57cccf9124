"""Recognise the names of a dataset's parts, such as train, test1 and seg_test, in folders, tables and cells."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from mlhw.datasets.images.file_trees import File

Part = Literal["train", "test", "validation", "unlabelled"]
Folder = tuple[str, ...]
HELD_OUT: tuple[Part, ...] = ("test", "validation")  # in the order of preference

_PARTS: dict[Part, str] = {
    "train": r"train(ings?)?( ?val)?|entrenamiento|trein(ament)?o|entra[iî]nement|apprentissage|обучение|训练|訓練",
    "test": r"test(ing|e)?|pruebas?|hold ?out|тест|测试|テスト",
    "validation": r"val|valid(ate|ation|aci[oó]n|a[cç][aã]o|ierungs?)?|dev|eval|evaluation|валидация|验证|検証",
    "unlabelled": r"pred|predict|predictions?|unlabell?ed",
}
_CONTAINERS = r"images?|imgs?|im[aá]genes|photos|pictures|pics|jpe?gs?|png|files|data|input"
_FILLERS = rf"{_CONTAINERS}|set|split|folder|dir|part|v|new|final|all|small|resized|labels?|annotations?|list|daten|集"
_NAMES = {part: re.compile(rf"(?:(.*) )?(?:{words})(?: ?(?:{_FILLERS}))*") for part, words in _PARTS.items()}


class Located(NamedTuple):
    """An image, with the folders above it sorted into those that name its part and the others."""

    file: File
    part: Part | None
    part_folder: str
    folders: Folder


def words_of(name: str) -> str:
    """The words of a name in lower case, without its digits: "PublicTest_2" gives "public test"."""
    name = unicodedata.normalize("NFKC", name)
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def part_of(name: str) -> Part | None:
    """The part that a folder or a cell names."""
    words = words_of(name)
    return next((part for part, pattern in _NAMES.items() if pattern.fullmatch(words)), None)


def part_of_table(file: File, n_wrappers: int) -> Part | None:
    """The part that any word of a table's name says, as in trainLabels.csv, or else that of its folder."""
    words = words_of(file.stem).split()
    if named := {part for word in words if (part := part_of(word))}:
        return named.pop() if len(named) == 1 else None
    return next(filter(None, map(part_of, reversed(file.parts[n_wrappers:-1]))), None)


def is_container(name: str) -> bool:
    """Whether a folder's name says only that it holds images, as "JPEGImages" and "images_part_2" do."""
    words = words_of(name)
    return bool(re.search(rf"images$|(^| )({_CONTAINERS}|dataset|part|batch|shard|fold|chunk)$", words))


def says_nothing(name: str) -> bool:
    """Whether a folder's name cannot be a class's, as "data" and "fold_2" cannot, but "real_images" can."""
    return is_container(name) and all(is_container(word) for word in words_of(name).split())


def count_wrappers(folders: Collection[Folder]) -> int:
    """How many folders all of these lie in."""
    first, last = min(folders, default=()), max(folders, default=())
    return next((n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))


def locate(images: Sequence[File]) -> list[Located]:
    """Give each image the part of the innermost folder above it that is named as one."""
    folders = {file.folder for file in images}
    n_wrappers = count_wrappers(folders)
    children = subfolders(folders)
    named = {(*parent, name): part for parent, names in children.items() for name, part in _parts_among(names).items()}
    named = {folder: part for folder, part in named.items() if not _is_class_in_each_part(folder, named, children)}
    places: dict[Folder, tuple[Part | None, str, Folder]] = {}
    for folder in folders:
        depths = range(n_wrappers, len(folder))
        in_parts = [n for n in depths if folder[: n + 1] in named]
        others = tuple(folder[n] for n in depths if n not in in_parts)
        if in_parts:
            name = folder[in_parts[-1]]
            if not others and (rest := _prefix(name) if part_of(name) else _leading_part(name)[1]):
                others = (rest,)  # cats_train beside dogs_train, or train_cats beside train_dogs
            parts = [named[folder[: n + 1]] for n in in_parts]
            outermost = in_parts[parts.index(parts[-1])]
            places[folder] = parts[-1], "/".join(folder[n_wrappers : outermost + 1]), others
        else:
            places[folder] = None, "", others
    return [Located(file, *places[file.folder]) for file in images]


def subfolders(folders: Collection[Folder]) -> dict[Folder, set[str]]:
    """The names of the folders in each folder that has any."""
    children = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    return dict(children)


def _is_class_in_each_part(folder: Folder, named: Collection[Folder], children: dict[Folder, set[str]]) -> bool:
    """Whether it stands among the classes of two parts, as train/train and test/train do among vehicles."""
    if folder[:-1] not in named or folder in children:
        return False
    namesakes = [(*folder[:-2], outer, folder[-1]) for outer in children[folder[:-2]]]
    return sum(other in named and other[:-1] in named and len(children[other[:-1]]) > 1 for other in namesakes) > 1


def _parts_among(siblings: Collection[str]) -> dict[str, Part]:
    # A word beside its opposite, as valid is beside invalid, is a class.
    denied = {match[1] for name in siblings if (match := re.fullmatch(r"(?:in|un|non?|not) ?(.+)", words_of(name)))}
    parts = {name: part for name in siblings if (part := part_of(name)) and words_of(name) not in denied}
    # train_cats names a part only beside test_cats, since "test tube" and "train station" are classes.
    leading = {name: _leading_part(name) for name in siblings if name not in parts}
    trained = {rest for part, rest in leading.values() if part == "train"}
    paired = trained & {rest for part, rest in leading.values() if part in HELD_OUT}
    if paired:
        return parts | {name: part for name, (part, _) in leading.items() if part}
    others = [name for name in siblings if name not in parts]
    prefixes = {_prefix(name) for name in parts}
    # "bullet train" among other classes only ends like a part. Parts share their prefix, as seg_train and seg_test do.
    if len(others) >= 2 and len(prefixes) == len(parts):
        many = len(others) >= 10
        return {name: part for name, part in parts.items() if not (_prefix(name) and (many or part == "train"))}
    return parts


def _leading_part(name: str) -> tuple[Part | None, str]:
    """The part that a name begins with, and the rest of it: "train" and "A" for trainA."""
    match = re.fullmatch(r"(.+?)(?:[ _.-]+|(?<=[a-z])(?=[A-Z]))(.+)", name)
    return (part_of(match[1]), match[2]) if match else (None, "")


def _prefix(name: str) -> str:
    """What stands before the word for a part, unless that says nothing: "seg" in seg_train, but not "new"."""
    words = words_of(name)
    prefix = next((match[1] for pattern in _NAMES.values() if (match := pattern.fullmatch(words))), None) or ""
    return "" if re.fullmatch(rf"(({_FILLERS}) ?)*", prefix) else prefix
