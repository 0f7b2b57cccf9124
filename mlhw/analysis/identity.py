"""Which runs trained the same model on the same data, judged by content, and a name for each content."""

import math
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Literal, NamedTuple

from mlhw.results import Run, Setup
from mlhw.workloads import is_users_code
from mlhw.workloads.titles import short_name

Part = Literal["model", "dataset"]
# A model that skips layers at random counts other arithmetic in each run.
_FLOPS_TOLERANCE = 0.1
_LONGEST_FOLDER = 24


class Name(NamedTuple):
    """What one comparison calls a model or a dataset."""

    short: str
    mark: str = ""  # only where other content has the same short name

    def __str__(self) -> str:
        return f"{self.short} {self.mark}".rstrip()


def same_model(first: Run, second: Run) -> bool:
    """Whether two runs trained one model: by its files where both recorded them, and else by its name and size."""
    ours, theirs = first.setup, second.setup
    if ours is None or theirs is None:
        return first.spec.model == second.spec.model
    if first.spec.script or second.spec.script:
        # Its arguments may size its model, so only its content counts. An installed module has only its name.
        return (ours.model_fingerprint or first.spec.model) == (theirs.model_fingerprint or second.spec.model)
    alike_data = _shape(ours) == _shape(theirs)  # a model is built to fit its data
    if alike_data and ours.n_parameters and theirs.n_parameters and ours.n_parameters != theirs.n_parameters:
        return False
    if ours.model_fingerprint and theirs.model_fingerprint:
        return ours.model_fingerprint == theirs.model_fingerprint and _factory(first) == _factory(second)
    if first.spec.model != second.spec.model:
        return False
    if is_users_code(first.spec.model) and alike_data and _counted_alike(first, second):
        flops = (ours.flops_per_sample, theirs.flops_per_sample)
        return not (flops[0] and flops[1]) or math.isclose(flops[0], flops[1], rel_tol=_FLOPS_TOLERANCE)
    return True


def _factory(run: Run) -> str:
    return run.spec.model.rpartition(":")[2] if is_users_code(run.spec.model) else ""


def _shape(setup: Setup) -> object:
    return (setup.data.input_shape, setup.data.n_outputs, setup.data.vocabulary) if setup.data else None


def _counted_alike(first: Run, second: Run) -> bool:
    """Whether one model would count the same arithmetic in both. Fused kernels and recomputation change the count."""
    return all(getattr(first.spec, n) == getattr(second.spec, n) for n in ("device_kind", "precision", "checkpointing"))


def data_fingerprint(run: Run) -> str | None:
    return run.setup.data.fingerprint if run.setup and run.setup.data else None


def model_names(runs: Sequence[Run]) -> dict[str, Name]:
    """Each run's model, by the run's id. One content has one name, and no two contents share one."""
    known = [run for run in runs if run.setup and not run.source]
    return _names(runs, "model", _grouped(known, same_model), lambda _: None)


def data_names(runs: Sequence[Run]) -> dict[str, Name]:
    """The same for data. Another way to read it, such as another target, changes its content but has its own label."""
    known = [run for run in runs if data_fingerprint(run)]
    contents = _grouped(known, lambda first, second: data_fingerprint(first) == data_fingerprint(second))
    return _names(runs, "dataset", contents, _how_read)


def _how_read(run: Run) -> object:
    return run.spec.target, run.spec.ignore, run.spec.image_size, run.spec.seq_len, run.metric


def _grouped(runs: Sequence[Run], same: Callable[[Run, Run], bool]) -> list[list[Run]]:
    """Groups of runs with the same content, the oldest first."""
    groups: list[list[Run]] = []
    for run in sorted(runs, key=lambda run: run.created_at):
        if group := next((group for group in groups if same(_best_known(group), run)), None):
            group.append(run)
        else:
            groups.append([run])
    return groups


def _best_known(group: Sequence[Run]) -> Run:
    """A run with a model's fingerprint, if there is one. A run without would match two that differ from each other."""
    return next((run for run in group if run.setup and run.setup.model_fingerprint), group[0])


def _names(
    runs: Sequence[Run], part: Part, contents: Sequence[Sequence[Run]], view: Callable[[Run], object]
) -> dict[str, Name]:
    def path(run: Run) -> str:
        return str(getattr(run.spec, part))

    namesakes: dict[tuple[str, object], list[Sequence[Run]]] = {}
    for content in contents:
        namesakes.setdefault((short_name(path(content[0])), view(content[0])), []).append(content)
    names = {}
    for (short, _), alike in namesakes.items():
        for content, mark in zip(alike, _marks([path(content[0]) for content in alike]), strict=True):
            names.update({run.id: Name(short, mark) for run in content})
    # A run that has not read its files is taken for the latest of its path, and an imported one goes by its spelling.
    known = sorted((run for run in runs if run.id in names), key=lambda run: run.created_at)
    by_path = {path(run): names[run.id] for run in known}
    by_spelling = {_spelling(path(run)): names[run.id] for run in known}
    for run in runs:
        own = Name(short_name(path(run)))
        if run.source:
            names.setdefault(run.id, by_spelling.setdefault(_spelling(path(run)), own))
        else:
            names.setdefault(run.id, by_path.get(path(run), own))
    return names


def _spelling(name: str) -> str:
    """A name without what people write in several ways: "Fashion MNIST" is fashion-mnist."""
    return short_name(name).casefold().translate(str.maketrans("", "", " _-"))


def _marks(paths: Sequence[str]) -> list[str]:
    """What tells apart contents of one name: their folders if those do, and else their order in time."""
    if len(paths) == 1:
        return [""]
    folders = [PurePath(path).parent.name[:_LONGEST_FOLDER] for path in paths]
    if all(folders) and len(set(folders)) == len(paths):
        return [f"[{folder}]" for folder in folders]
    return [f"v{number}" for number in range(1, len(paths) + 1)]
