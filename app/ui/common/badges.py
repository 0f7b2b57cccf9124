"""Badges as Markdown, to stand in any text: where a figure came from, and how a run stands."""

from mlhw.results import Provenance, Status

_PROVENANCE = {
    "measured": ("green", "timer"),
    "published": ("violet", "menu_book"),
    "predicted": ("orange", "query_stats"),
}
_STATUS = {
    "queued": ("gray", "schedule"),
    "running": ("blue", "play_arrow"),
    "succeeded": ("green", "check"),
    "failed": ("red", "error"),
    "diverged": ("red", "trending_up"),
    "cancelled": ("gray", "cancel"),
    "interrupted": ("orange", "power_off"),
}


def provenance(kind: Provenance) -> str:
    return _badge(kind, *_PROVENANCE[kind])


def status(state: Status) -> str:
    return _badge(state, *_STATUS[state])


def _badge(word: str, colour: str, icon: str) -> str:
    return f":{colour}-badge[:material/{icon}: {word.capitalize()}]"
