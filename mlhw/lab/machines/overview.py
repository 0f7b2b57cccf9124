"""The machines that serve this store, and why a queued run is waiting."""

from typing import Literal, NamedTuple

from mlhw import units
from mlhw.jobs import launcher, slurm_tracking
from mlhw.lab.runs import history
from mlhw.results import Machine
from mlhw.spec import SCRIPT_DATA
from mlhw.store import database, location, queue, workers

State = Literal["busy", "idle", "offline"]


class MachineState(NamedTuple):
    machine: Machine
    devices: tuple[str, ...]
    state: State
    is_this: bool
    allows_code: bool
    silent_s: float | None  # since its worker last reported, by the database's clock
    running: str | None  # a run's id
    queued: tuple[str, ...]  # the waiting runs that it could take


def list_machines() -> list[MachineState]:
    """The state of this machine, then of each other that has served the store."""
    history.refresh()
    entries = queue.active()
    with database.storage_errors():
        own = launcher.automatic_offer()
    # Of several workers under one name, an online one comes last and so is kept.
    latest = {seen.offer.name: seen for seen in sorted(workers.sightings(), key=lambda seen: seen.online)}
    states = []
    for name in dict.fromkeys([own.name, *sorted(latest)]):
        seen, is_this = latest.get(name), name == own.name
        online = seen is not None and seen.online
        offer = seen.offer if seen and (online or not is_this) else own
        running = next((entry.id for entry in entries if entry.claimed_by == offer.id), None)
        when_free: State = "idle" if online or is_this else "offline"  # this one starts a worker when it needs one
        states.append(
            MachineState(
                machine=offer.machine,
                devices=offer.devices,
                state="busy" if running else when_free,
                is_this=is_this,
                allows_code=offer.allows_code,
                silent_s=seen.silent_s if seen else None,
                running=running,
                queued=tuple(entry.id for entry in entries if entry.status == "queued" and entry.suits(offer)),
            )
        )
    return states


def why_waiting(run_id: str, *, if_next: str | None = "Starting.") -> str | None:
    """One sentence on what a queued run waits for: `if_next` when nothing holds it up, None when it is not queued.

    An error of its worker is told whether it is queued or not.
    """
    if trouble := launcher.trouble_for(run_id):
        return trouble.text
    entries = queue.active()
    entry = next((entry for entry in entries if entry.id == run_id and entry.status == "queued"), None)
    if entry is None:
        return None
    if entry.runner == "slurm":
        return slurm_tracking.why_waiting(entry)
    offers = [seen.offer for seen in workers.sightings() if seen.online]
    with database.storage_errors():
        own = launcher.automatic_offer()
    ours = not location.is_shared() or entry.context.get("machine") == own.name
    if ours and own.id not in {offer.id for offer in offers}:
        offers.append(own)
    if able := [offer for offer in offers if entry.suits(offer)]:
        ahead = [other for other in entries[: entries.index(entry)] if any(other.suits(offer) for offer in able)]
        return f"Waiting behind {units.counted(len(ahead), 'other run')}." if ahead else if_next
    if any(entry._replace(users_code=False).suits(offer) for offer in offers):
        code = "a script" if entry.dataset == SCRIPT_DATA else "a model file"
        return f"It runs {code}, and no worker that allows that is online. Start `mlhw worker --allow-code`."
    if entry.wanted_machine and entry.wanted_machine not in {offer.name for offer in offers}:
        return f"The machine {entry.wanted_machine} is not online. Start `mlhw worker` there."
    if entry.wanted_machine:
        return f"The machine {entry.wanted_machine} has no {entry.device}. Cancel this run, and choose another."
    return f"No machine with {entry.device} is online. Start `mlhw worker` on one."
