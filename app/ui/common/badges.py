"""Badges in Markdown, for a figure's provenance and a run's status."""

from typing import NamedTuple

from mlhw.results import Provenance, Status


class Look(NamedTuple):
    colour: str
    icon: str


PROVENANCE = {
    "measured": Look("green", "timer"),
    "published": Look("violet", "menu_book"),
    "predicted": Look("orange", "query_stats"),
}
STATUS = {
    "queued": Look("gray", "schedule"),
    "running": Look("blue", "play_arrow"),
    "succeeded": Look("green", "check"),
    "failed": Look("red", "error"),
    "diverged": Look("red", "trending_up"),
    "cancelled": Look("gray", "cancel"),
    "interrupted": Look("orange", "power_off"),
}


def provenance(kind: Provenance) -> str:
    return _badge(kind, PROVENANCE[kind])


def status(state: Status) -> str:
    return _badge(state, STATUS[state])


def _badge(word: str, look: Look) -> str:
    return f":{look.colour}-badge[:material/{look.icon}: {word.capitalize()}]"
