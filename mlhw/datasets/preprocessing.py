"""What was done to a dataset's samples and target before training, so that it can be done again without mlhw."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Number(NamedTuple):
    """A column that is one input: (value - mean) / std, and 0 for a gap. An array's columns have no names."""

    name: str | None
    mean: float
    std: float
    unit: str = ""  # to take off a cell's text first


class Category(NamedTuple):
    """A column that is `inputs` inputs, of which that of the cell's category is 1. A gap's category is empty."""

    name: str
    categories: tuple[str, ...]
    inputs: int  # more than the categories if the training part lacks some


class Scale(NamedTuple):
    """Each channel's pixels become (value - mean) / std."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Pixels(NamedTuple):
    """From an image as its dataset holds it to a model's input, which may have another size."""

    shape: tuple[int, ...]
    are_bytes: bool
    scale: Scale  # the last step
    to_bytes: Scale | None = None  # the first, for values that are not bytes and are to be resized


@dataclass(frozen=True, eq=False)
class Preprocessing:
    # A regression's model learns (target - target_mean) / target_std.
    target_mean: float = 0
    target_std: float = 1
    target: str | None = None  # its column
    columns: tuple[Number | Category, ...] = ()  # in the order of the model's inputs
    pixels: Pixels | None = None
    held_out: NDArray[Any] | None = None  # the test samples' positions; None if they simply follow the training ones
    held_out_images: NDArray[Any] | None = None  # as decoded, since an image file has no position that its owner knows


def of_bytes(shape: tuple[int, ...], mean: tuple[float, ...], std: tuple[float, ...]) -> Pixels:
    """The steps for images of bytes that become (x / 255 - mean) / std."""
    return Pixels(shape, True, Scale(tuple(255 * value for value in mean), tuple(255 * value for value in std)))
