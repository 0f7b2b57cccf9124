"""The published comparisons that ship with mlhw. They are read from data/published, and are never in the store."""

from functools import cache
from typing import Any

from mlhw.paths import bundled, shipped_toml
from mlhw.results import Machine, Run, SavedStudy, Setup
from mlhw.spec import RunSpec


def studies() -> list[SavedStudy]:
    fields = ("id", "name", "note", "created_at")
    return [
        SavedStudy(**{name: source[name] for name in fields}, runs=tuple(row["id"] for row in source["runs"]))
        for source in _sources()
    ]


def runs() -> list[Run]:
    return [_run(source, row) for source in _sources() for row in source["runs"]]


def assumed_flops_per_epoch(run: Run) -> float | None:
    """The FLOPs in one epoch of a published run, assuming that its network is our built-in one of that name."""
    source = next((source for source in _sources() if source["id"] == run.study_id), {})
    flops: float | None = source.get("assumed_flops_per_epoch", {}).get(run.spec.dataset)
    return flops


@cache
def _sources() -> list[dict[str, Any]]:
    paths = sorted((bundled("data") / "published").glob("*.toml"))
    return [shipped_toml(f"published/{path.name}") for path in paths]


def _run(source: dict[str, Any], row: dict[str, Any]) -> Run:
    spec = RunSpec(**row["spec"])
    machine = Machine(name=row["machine"], **source["machines"][row["machine"]])
    return Run(
        id=row["id"],
        spec=spec,
        created_at=source["created_at"],
        provenance="published",
        source=source["source"],
        unstated=tuple(name for name in RunSpec.model_fields if name not in (*source["stated"], "script")),
        study_id=source["id"],
        status="succeeded",
        machine=machine,
        setup=Setup(device_name="CPU" if spec.device == "cpu" else machine.gpus[0].name),
        summary=row["summary"],
    )
