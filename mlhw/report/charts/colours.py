"""The charts' colours. A device has one colour everywhere, and its series differ in marker and dash.

The hues are Okabe and Ito's, chosen for colour-blind readers, with the lightness moved where a background needs it.
"""

from typing import NamedTuple


class Colour(NamedTuple):
    light: str  # on a light background
    dark: str

    def on(self, *, dark: bool) -> str:
        return self.dark if dark else self.light


BLUE = Colour("#0072B2", "#56B4E9")
VERMILION = Colour("#D55E00", "#F0873A")
GREEN = Colour("#008A66", "#2FC79B")
PURPLE = Colour("#B5578C", "#CC79A7")
GOLD = Colour("#9A7B00", "#F0E442")
SLATE = Colour("#3D4451", "#D5D9E0")
GREY = Colour("#7A828E", "#8F98A6")

_GPUS = (VERMILION, PURPLE, GOLD, SLATE)

# Parts of a whole (phases, the parts of a step) are not devices, so they keep off the devices' hues: Paul Tol's
# "muted" scheme, ordered so that neighbours differ in lightness too.
PARTS = (
    Colour("#BBBBBB", "#777777"),
    Colour("#DDCC77", "#DDCC77"),
    Colour("#882255", "#CC6677"),
    Colour("#88CCEE", "#88CCEE"),
    Colour("#332288", "#8877DD"),
    Colour("#44AA99", "#44AA99"),
    Colour("#999933", "#999933"),
    Colour("#555555", "#DDDDDD"),
)


def device_colour(device: str) -> Colour:
    """The colour of cpu, mps or cuda:N. A catalogue GPU takes the first card's."""
    if device == "cpu":
        return BLUE
    if device == "mps":
        return GREEN
    index = device.partition(":")[2]
    return _GPUS[int(index) % len(_GPUS) if index.isdecimal() else 0]
