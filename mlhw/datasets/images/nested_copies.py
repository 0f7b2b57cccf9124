"""Leave out a second copy of a dataset that lies inside or beside the first, as many published archives have."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from mlhw.datasets import limits
from mlhw.datasets.images import parts
from mlhw.datasets.images.file_trees import File
from mlhw.datasets.images.parts import Folder
from mlhw.datasets.spelling import key, shown, some
from mlhw.units import counted


def without_repeated_layouts(images: list[File], notes: list[str]) -> list[File]:
    """Drop each folder that holds the folders beside it again, whether or not its files are the very same."""
    children = parts.subfolders({file.folder for file in images})
    repeats: dict[Folder, list[str]] = {}
    for parent, names in children.items():
        siblings = {key(name) for name in names}
        found = {}
        for name in names:
            inner = _inner_names((*parent, name), children)
            again = sorted(other for other in inner if key(other) in siblings and other != name)
            if len(again) >= 2 and len(again) > len(inner) / 2 and not parts.part_of(name):
                found[name] = again
        # Classes 0, 1 and 2 may each have subfolders 0, 1 and 2.
        repeats |= {(*parent, name): again for name, again in found.items() if found.keys().isdisjoint(again)}
    if not repeats:
        return images
    kept, n_inside = [], dict.fromkeys(sorted(repeats), 0)
    for file in images:
        if copy := next((file.parts[:n] for n in range(len(file.parts)) if file.parts[:n] in repeats), None):
            n_inside[copy] += 1
        else:
            kept.append(file)
    dropped = [folder for folder, n in n_inside.items() if n]
    notes.append(
        f"Left out {some(['/'.join(folder) for folder in dropped], 3)} ({counted(len(images) - len(kept), 'image')}): "
        f"like a nested copy, it repeats the folders {some(repeats[dropped[0]], 4)} that lie beside it."
    )
    return kept


def _inner_names(folder: Folder, children: dict[Folder, set[str]]) -> set[str]:
    """The names of a folder's subfolders, after stepping into any lone one."""
    while len(names := children.get(folder, set())) == 1:
        folder = (*folder, *names)
    return names


def without_equal_folders(images: list[File], notes: list[str]) -> list[File]:
    """Drop each folder that has the same files as another of its part. Only folders that list alike are read."""
    contents, part = defaultdict(list), {}
    for image in parts.locate(images):
        contents[image.file.folder].append(image.file)
        part[image.file.folder] = image.part
    alike = defaultdict(list)
    for folder in sorted(contents, key=lambda folder: (len(folder), len("".join(folder)), folder)):
        alike[part[folder], tuple((file.parts[-1], file.n_bytes) for file in contents[folder])].append(folder)
    originals: dict[Folder, Folder] = {}
    for folders in alike.values():
        # The first file tells most folders apart, such as classes of numbered bitmaps of one size.
        firsts: dict[bytes, Folder] = {}
        for folder in folders if len(folders) > 1 else ():
            first = firsts.setdefault(_checksum(contents[folder][:1]), folder)
            if _could_copy(folder, first) and _checksum(contents[folder]) == _checksum(contents[first]):
                originals[folder] = first
    kept = [file for file in images if file.folder not in originals]
    if originals:
        copy, original = min(originals.items())
        notes.append(
            f"Left out {counted(len(images) - len(kept), 'image')} in {counted(len(originals), 'copied folder')}: "
            f"{shown('/'.join(copy))} has the same files as {shown('/'.join(original) or '.')}."
        )
    return kept


def _could_copy(folder: Folder, first: Folder) -> bool:
    """Whether it lies deeper, or is named as "cats" or "cats - Copy" is. Other classes side by side stay classes."""
    return folder != first and (len(folder) > len(first) or key(folder[-1]).startswith(key(first[-1])))


def _checksum(files: Sequence[File]) -> bytes:
    digest = hashlib.sha256()
    for file in files:
        try:
            with file.open() as stream:
                digest.update(stream.read(limits.MAX_IMAGE_BYTES))
        except Exception:  # decoding names a damaged file later
            digest.update(ascii(file.parts).encode())
    return digest.digest()
