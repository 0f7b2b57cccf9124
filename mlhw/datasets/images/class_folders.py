"""Find each image's class in the folders that it lies in."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from mlhw.datasets.images import parts
from mlhw.datasets.images.parts import Folder
from mlhw.datasets.spelling import key, some


def classes_in(folders: Sequence[Folder]) -> list[str | None] | None:
    """Each image's folder at the outermost depth that has several, or None if no depth has."""
    depth = _class_depth(set(folders))
    return None if depth is None else [folder[depth] if len(folder) > depth else None for folder in folders]


def known_classes_in(folders: Sequence[Folder], classes: Collection[str]) -> list[str | None] | None:
    """Each image's folder at the depth where most are among `classes`, which are keys."""
    distinct = set(folders)
    known: dict[int, set[str]] = defaultdict(set)
    for folder in distinct:
        for depth, name in enumerate(folder):
            if key(name) in classes:
                known[depth].add(name)
    if not known:
        return None
    depth = max(sorted(known), key=lambda depth: len(known[depth]))
    return [folder[depth] if len(folder) > depth else None for folder in folders]


def remarks(folders: Sequence[Folder]) -> list[str]:
    """A warning where every class has the same subfolders, since those may be the classes instead."""
    distinct = set(folders)
    depth = _class_depth(distinct)
    if depth is None:
        return []
    inner: dict[str, set[str]] = defaultdict(set)
    for folder in distinct:
        if len(folder) > depth:
            inner[folder[depth]].update(folder[depth + 1 :])
    shared = sorted(name for name in set.intersection(*inner.values()) if not parts.is_container(name))
    if len(shared) < 2:
        return []
    return [
        f"Took the outer folders, {some(sorted(inner), 3)}, for the classes, though each holds {some(shared, 3)}. "
        "If those are the classes, give one of the outer folders."
    ]


def _class_depth(folders: Collection[Folder]) -> int | None:
    """The outermost depth with several folders, passing over such as fold_1 and fold_2 if classes lie inside them."""
    depths = range(max(map(len, folders), default=0))
    names = {depth: {folder[depth] for folder in folders if len(folder) > depth} for depth in depths}
    several = [depth for depth in depths if len(names[depth]) > 1]
    telling = (depth for depth in several if sum(not parts.says_nothing(name) for name in names[depth]) > 1)
    return next(telling, several[0] if several else None)
