"""Where things live: the user's home folder, and the files that ship with the package."""

import os
import tomllib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_data_path


def home() -> Path:
    """The folder that holds the database, the event logs and the datasets. It may not exist yet."""
    named = os.environ.get("MLHW_HOME")
    return expand(named).absolute() if named else user_data_path("mlhw", appauthor=False)


def expand(path: str | Path) -> Path:
    """Expand a leading `~`. As in a shell, `~name` stays as it is when there is no such user."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)


def datasets_dir() -> Path:
    return home() / "datasets"


def cache_dir() -> Path:
    """The folder for whatever can be computed again: model profiles, tuning choices, decoded images."""
    return home() / "cache"


def logs_dir() -> Path:
    return home() / "runs"


def log_path(run_id: str) -> Path:
    return logs_dir() / f"{run_id}.jsonl"


def output_path(run_id: str) -> Path:
    """What a user's script printed during its run."""
    return home() / "output" / f"{run_id}.txt"


def weights_dir(run_id: str) -> Path:
    """All that is kept of a run's trained model."""
    return home() / "weights" / run_id


def weights_path(run_id: str, started_at: datetime) -> Path:
    """The model of the try that began then. A run that is measured again has several tries, of which one counts."""
    return weights_dir(run_id) / f"{started_at.astimezone(UTC):%Y%m%dT%H%M%S%f}"


def environment_path(run_id: str) -> Path:
    """The environment variables for a script's run, as JSON. Only its owner can read it, and the run deletes it."""
    return home() / "environments" / f"{run_id}.json"


def bundled(folder: Literal["app", "data"]) -> Path:
    """A shipped folder: inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    inside = package / folder
    return inside if inside.is_dir() else package.parent / folder


def shipped_toml(name: str) -> dict[str, Any]:
    """The content of a TOML file in data/."""
    return tomllib.loads((bundled("data") / name).read_text(encoding="utf-8"))


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file so that a reader, even after a crash, finds the old content or the new, and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
