"""The layer widths that an MLP's name spells, as in mlp:64-128-10."""

import math
import re
from itertools import pairwise

from mlhw.errors import InputError

MAX_MLP_LAYERS = 1_000
MAX_MLP_PARAMETERS = 10_000_000_000


def mlp_widths(name: str, input_shape: tuple[int, ...] | None, n_classes: int | None) -> list[int]:
    """Every layer's width, from inputs to classes. A `*` at either end is taken from the data."""
    written = [None, 128, None] if name == "mlp" else written_widths(name)
    inputs = math.prod(input_shape) if input_shape else None
    for given, needed, what in ((written[0], inputs, "inputs"), (written[-1], n_classes, "classes")):
        if given and needed and given != needed:
            adaptive = "-".join(["*", *map(str, written[1:-1]), "*"])
            problem = f"{name} has {given:,} {what}, but the data has {needed:,}"
            if what == "classes" and needed == 1:
                problem = f"{name} has {given:,} outputs, but the target is a quantity, which takes one"
            raise InputError(f"{problem}. Write 'mlp:{adaptive}' to take both ends from the data.")
    # Without data, the ends are those of the lab study's network on Digits.
    hidden = [width for width in written[1:-1] if width is not None]
    widths = [written[0] or inputs or 64, *hidden, written[-1] or n_classes or 10]
    if (parameters := mlp_parameters(widths)) > MAX_MLP_PARAMETERS:
        raise InputError(
            f"{name[:80]} has {parameters:,} parameters, and the limit is {MAX_MLP_PARAMETERS:,}. Use narrower layers."
        )
    return widths


def mlp_parameters(widths: list[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))


def written_widths(name: str) -> list[int | None]:
    """The widths in a name, with None for a `*`."""
    parts = name.removeprefix("mlp:").split("-")
    if len(parts) - 1 > MAX_MLP_LAYERS:
        raise InputError(f"An MLP can have up to {MAX_MLP_LAYERS:,} layers, and this one has {len(parts) - 1:,}.")
    if not re.fullmatch(r"(\*|[1-9]\d{0,11})(-[1-9]\d{0,11})*-(\*|[1-9]\d{0,11})", "-".join(parts), re.ASCII):
        raise InputError(
            f"{name[:80]!r} does not list widths. Give whole numbers above 0 from inputs to classes, as in "
            "mlp:64-128-10, or * at either end to take it from the data, as in 'mlp:*-256-256-*'."
        )
    return [None if part == "*" else int(part) for part in parts]
