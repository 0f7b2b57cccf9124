"""Leave out segmentation masks: images that belong to another image, and are not samples themselves."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mlhw.datasets.images import decoding, parts
from mlhw.datasets.images.file_trees import File
from mlhw.datasets.spelling import some
from mlhw.units import counted

N_LOOKED_AT = 8  # of each kind of file that may be masks
_WORDS = r"masks?|m[aá]scaras?|seg|segmentations?|trimaps?|gt|ground[ _-]?truths?|labels?|annotations?"
_MARK = re.compile(rf"[ _.-]+({_WORDS})([ _-]*\d\d?)?$|^({_WORDS})[ _.-]+", re.IGNORECASE)
_FOLDER = re.compile(rf"(^| )({_WORDS})( |$)")
_ENDING = re.compile(r"(.+)[ _.-]([^\W\d_]+)")


def without_masks(images: list[File], notes: list[str]) -> list[File]:
    masks = {file.parts for file in (*_beside_their_images(images), *_in_folders_of_their_own(images))}
    kept = [file for file in images if file.parts not in masks]
    # A class of faces may well be called "mask", but then all its files are.
    plain = [file for file in kept if "mask" not in file.stem.lower()]
    mixed = {file.folder for file in plain}
    doubtful = [file for file in kept if file.folder in mixed and "mask" in file.stem.lower()]
    if doubtful and _look_flat(doubtful) and not _look_flat(plain):
        masks |= {file.parts for file in doubtful}
    elif doubtful:
        names = some([file.name for file in doubtful], 3)
        notes.append(f'Kept {counted(len(doubtful), "image")} with "mask" in the name: {names}. Remove any true mask.')
    if masks:
        names = some([file.name for file in images if file.parts in masks], 2)
        notes.append(f"Left out {counted(len(masks), 'mask')} of other images: {names}.")
    return [file for file in kept if file.parts not in masks]


def _beside_their_images(images: Sequence[File]) -> Iterator[File]:
    """Files named after another in their folder: scan_mask.png for certain, scan_m.png or scan.png by their look."""
    by_stem = {(file.folder, file.stem): file for file in reversed(images)}
    by_ending = defaultdict(list)
    for file in images:
        bare = _MARK.sub("", file.stem)
        if bare != file.stem and (file.folder, bare) in by_stem:
            yield file
        elif (image := by_stem[file.folder, file.stem]) is not file:
            by_ending[file.suffix].append((file, image))
            by_ending[image.suffix].append((image, file))
        elif (match := _ENDING.fullmatch(file.stem)) and (file.folder, match[1]) in by_stem:
            by_ending[match[2]].append((file, by_stem[file.folder, match[1]]))
    for pairs in by_ending.values():
        companions, originals = zip(*pairs, strict=True)
        if len(pairs) >= len(images) / 10 and _look_flat(companions) and not _look_flat(originals):
            yield from companions


def _in_folders_of_their_own(images: Sequence[File]) -> Iterator[File]:
    """Files in a folder such as masks/ or annotations/trimaps/, unless it is a class, as of faces that wear one."""
    folders = {file.folder for file in images}
    n_wrappers = parts.count_wrappers(folders)
    roots = {}
    for folder in folders:
        if depths := [n for n in range(n_wrappers, len(folder)) if _names_masks(folder[n])]:
            roots[folder] = folder[: depths[0] + 1]
    others = [file for file in images if file.folder not in roots]
    if not roots or not others:
        return
    by_root = defaultdict(list)
    for file in images:
        if file.folder in roots:
            by_root[roots[file.folder]].append(file)
    children = parts.subfolders({file.folder for file in others})
    stems, others_are_flat = {file.stem for file in others}, _look_flat(others)
    for root, files in by_root.items():
        beside_images = any(map(parts.is_container, children.get(root[:-1], ())))
        n_twins = sum(file.stem in stems or _MARK.sub("", file.stem) in stems for file in files)
        named_after_others = n_twins > len(files) / 2 and not root[-1].lower().endswith("mask")
        if beside_images or ((named_after_others or not others_are_flat) and _look_flat(files)):
            yield from files


def _names_masks(folder: str) -> bool:
    """Whether a folder's name says masks. That of train_masks does, and that of seg_train does not."""
    return _FOLDER.search(parts.words_of(folder).removeprefix("seg " if parts.part_of(folder) else "")) is not None


def _look_flat(files: Sequence[File]) -> bool:
    sample = files[:: max(1, len(files) // N_LOOKED_AT)]
    return sum(map(decoding.is_flat, sample)) > 0.75 * len(sample)
