"""Find images that are one picture saved twice, in another size, quality or format."""

from collections.abc import Callable, Iterable

import numpy as np

from mlhw.datasets.leaks.repeats import firsts
from mlhw.datasets.records import Array

SMALLEST_PX = 32  # smaller images of different things, such as handwritten ones, can be as alike as copies
ROUGH_PX, FINE_PX = 4, 16
MOST_DIFFERENCE = 0.06  # as a share of the pictures' own contrast
N_SEARCHES, N_BITS = 4, 32


def originals_of(chunks: Iterable[Array], image: Callable[[int], Array], exact: Array) -> Array:
    """For each NCHW image, the position of the first that looks the same. `exact` gives the first that equals it."""
    rough = np.concatenate([_shrunk(chunk, ROUGH_PX).reshape(len(chunk), -1) for chunk in chunks])
    different = firsts(exact)
    # Without the mean image, so that a background which all share makes none alike.
    backdrop = np.mean([_shrunk(image(n), FINE_PX) for n in different[:: 1 + len(different) // 100]], axis=0)
    originals = exact.copy()
    for first, second in _candidates(rough, different):
        roots = _root(originals, first), _root(originals, second)
        if roots[0] != roots[1] and _look_alike(image(first), image(second), backdrop):
            originals[max(roots)] = min(roots)
    while np.any(originals != originals[originals]):
        originals = originals[originals]
    return originals


def _shrunk(images: Array, side: int) -> Array:
    """The means of side × side blocks of pixels. Pixels that fill no block are cut off."""
    height, width = (length // side for length in images.shape[-2:])
    rows = images[..., : side * height, : side * width].reshape(*images.shape[:-2], side, height, -1)
    blocks = rows.sum(axis=-2, dtype=np.float32).reshape(*images.shape[:-2], side, side, width)
    return np.asarray(blocks.sum(axis=-1) / (height * width))


def _candidates(rough: Array, positions: Array) -> list[list[int]]:
    """Pairs that are alike in the rough, found without comparing all: close points fall on one side of most planes."""
    centred = rough[positions]
    centred -= centred.mean(axis=0)
    lengths, random, pairs = np.linalg.norm(centred, axis=1), np.random.RandomState(0), []
    for _ in range(N_SEARCHES):
        planes = random.standard_normal((centred.shape[1], N_BITS)).astype(np.float32)
        sides = np.packbits(centred @ planes > 0, axis=1).view(">u4")[:, 0]
        order = np.lexsort((lengths, sides))
        distances = np.linalg.norm(np.diff(centred[order], axis=0), axis=1)
        close = np.flatnonzero(distances < 2 * MOST_DIFFERENCE * lengths[order[1:]])
        pairs.append(np.sort(positions[np.column_stack([order[close], order[close + 1]])], axis=1))
    return list(np.unique(np.concatenate(pairs), axis=0).tolist())


def _look_alike(first: Array, second: Array, backdrop: Array) -> bool:
    first, second = _shrunk(first, FINE_PX), _shrunk(second, FINE_PX)
    contrast = min(np.sqrt(picture.var(axis=(1, 2)).mean()) for picture in (first, first - backdrop))
    return bool(np.sqrt(np.square(first - second).mean()) < MOST_DIFFERENCE * contrast)


def _root(originals: Array, position: int) -> int:
    while originals[position] != position:
        originals[position] = originals[originals[position]]
        position = int(originals[position])
    return position
