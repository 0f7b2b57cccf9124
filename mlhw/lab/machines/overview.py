"""The machines that serve this store, and why a queued run is waiting."""

from typing import Literal, NamedTuple

from mlhw.jobs import launcher, slurm_jobs
from mlhw.lab.runs import history
from mlhw.results import Machine
from mlhw.store import database, location, queue, workers


class MachineState(NamedTuple):
    machine: Machine
    devices: tuple[str, ...]
    state: Literal["busy", "idle", "offline"]
    is_this: bool
    allows_code: bool
    silent_s: float | None  # since its worker last reported, by the database's clock
    running: str | None  # a run's id
    queued: tuple[str, ...]  # the waiting runs that it could take


def list_machines() -> list[MachineState]:
    """This machine first, which starts a worker whenever it needs one; then each that has served the store."""
    history.refresh()
    entries = queue.active()
    with database.storage_errors():
        own = launcher.automatic_offer()
    latest = {seen.offer.name: seen for seen in sorted(workers.sightings(), key=lambda seen: seen.online)}
    states = []
    for name in dict.fromkeys([own.name, *sorted(latest)]):
        seen = latest.get(name)
        online = bool(seen and seen.online)
        offer = seen.offer if seen and (online or name != own.name) else own
        running = next((entry.id for entry in entries if entry.claimed_by == offer.id), None)
        states.append(
            MachineState(
                machine=offer.machine,
                devices=offer.devices,
                state="busy" if running else "idle" if online or name == own.name else "offline",
                is_this=name == own.name,
                allows_code=offer.allows_code,
                silent_s=seen.silent_s if seen else None,
                running=running,
                queued=tuple(entry.id for entry in entries if entry.status == "queued" and entry.suits(offer)),
            )
        )
    return states


def why_waiting(run_id: str) -> str | None:
    """One sentence on what a queued run waits for; None for any other run."""
    entries = queue.active()
    entry = next((entry for entry in entries if entry.id == run_id and entry.status == "queued"), None)
    if entry is None:
        return None
    if entry.runner == "slurm":
        return slurm_jobs.why_waiting(entry)
    online = [seen.offer for seen in workers.sightings() if seen.online]
    with database.storage_errors():
        own = launcher.automatic_offer()
    ours = not location.is_shared() or entry.context.get("machine") == own.name
    offers = online + ([own] if ours and own.id not in {offer.id for offer in online} else [])
    able = [offer for offer in offers if entry.suits(offer)]
    if able:
        ahead = sum(any(map(other.suits, able)) for other in entries[: entries.index(entry)])
        return f"Waiting behind {ahead} other run{'s' * (ahead > 1)}." if ahead else "Starting."
    if any(entry._replace(users_code=False).suits(offer) for offer in offers):
        return "It runs a model file, and no worker that allows that is online. Start `mlhw worker --allow-code`."
    if entry.wanted_machine and entry.wanted_machine not in {offer.name for offer in offers}:
        return f"The machine {entry.wanted_machine} is not online. Start `mlhw worker` there."
    if entry.wanted_machine:
        return f"The machine {entry.wanted_machine} has no {entry.device}. Cancel this run, and choose another."
    return f"No machine with {entry.device} is online. Start `mlhw worker` on one."
