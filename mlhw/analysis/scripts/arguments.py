"""A script's arguments, sorted into those that may change its work and those that only name a path or a device."""

import re
from typing import NamedTuple

from mlhw.spec import Script

_FLAG = re.compile(r"--?[A-Za-z_]")
_ASSIGNMENT = re.compile(r"\+{0,2}[A-Za-z_][\w.]*=")  # as Hydra takes its settings
_NAMES_A_SEED = re.compile(r"(.*[-_.])?(manual)?seed")
_NAMES_A_PLACE = re.compile(
    r"(.*[-_.])?(data)?(dir|path|root|folder)|out|outf|output|save"
    r"|((no|use|disable)[-_]?)?(cuda|cpu|gpu|mps|accel)|(.*\.)?(device|accelerator)"
)
_IS_A_PLACE = re.compile(r".*/.*|\.\.?|~|cpu|cuda(:\d+)?|mps", re.DOTALL)


class Arguments(NamedTuple):
    """Each flag with its values, as one text. They are sorted, and leave out a seed, which only tells repeats apart."""

    work: tuple[str, ...]
    places: tuple[str, ...]


class _Option(NamedTuple):
    flag: str  # empty for positional arguments
    values: list[str]

    def __str__(self) -> str:
        assigned = self.flag and not self.flag.startswith("-")
        return f"{self.flag}{'=' if assigned else ' '}{' '.join(self.values)}".strip()


def arguments(script: Script) -> Arguments:
    work: list[str] = []
    places: list[str] = []
    for option in _options(script):
        name, values = option.flag.lstrip("-+").lower(), option.values
        if _NAMES_A_SEED.fullmatch(name) and len(values) == 1:
            continue
        is_place = _NAMES_A_PLACE.fullmatch(name) or (values and all(map(_IS_A_PLACE.fullmatch, values)))
        (places if is_place else work).append(str(option))
    return Arguments(tuple(sorted(work)), tuple(sorted(places)))


def _options(script: Script) -> list[_Option]:
    """The flags, each with the words that follow it, so that `--lr=0.1` and `--lr 0.1` are one."""
    options = [_Option("", [])]
    for word in script.args:
        flag, equals, value = word.partition("=")
        if word == script.name:  # among a launcher's arguments
            options.append(_Option("", []))
        elif _FLAG.match(word) or _ASSIGNMENT.match(word):
            options += [_Option(flag, [value]), _Option("", [])] if equals else [_Option(flag, [])]
        else:
            options[-1].values.append(word)
    return [option for option in options if option.flag or option.values]
