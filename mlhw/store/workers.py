"""The machines that serve this store, and when each was last heard from."""

import math
import os
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from mlhw.errors import InputError
from mlhw.results import Machine
from mlhw.spec import Record
from mlhw.store.database import now_s, transaction
from mlhw.store.tables import workers


class Offer(Record):
    """What a worker can run: its machine, its devices, and whether it accepts users' code."""

    id: str  # two homes, or two hosts, may go by one machine name
    machine: Machine
    devices: tuple[str, ...]
    allows_code: bool

    @property
    def name(self) -> str:
        return self.machine.name


class Sighting(NamedTuple):
    offer: Offer
    silent_s: float
    online: bool


def lease_s() -> float:
    """How long a machine may be silent before its run counts as interrupted."""
    named = os.environ.get("MLHW_LEASE_S") or "60"
    with suppress(ValueError):
        if 0 <= float(named) < math.inf:
            return float(named)
    raise InputError(f"MLHW_LEASE_S must be a number of seconds, not {named[:40]!r}.")


def heartbeat(offer: Offer, *, stopped: bool = False) -> None:
    with transaction(write=True) as connection:
        values = {"record": offer.model_dump_json(), "seen_s": now_s(connection), "stopped": stopped}
        if not connection.execute(workers.update().where(workers.c.id == offer.id).values(values)).rowcount:
            connection.execute(workers.insert().values(id=offer.id, **values))


def sightings() -> list[Sighting]:
    with transaction(write=False) as connection:
        silent_s = (now_s(connection) - workers.c.seen_s).label("silent_s")
        found = connection.execute(sa.select(workers, silent_s).order_by(workers.c.seen_s)).all()
        # Nobody could report while the database itself was down, so all get a fresh lease when it is back.
        just_started = connection.dialect.name == "postgresql" and connection.scalar(
            sa.text("SELECT extract(epoch from now() - pg_postmaster_start_time()) < :lease"), {"lease": lease_s()}
        )
    seen = []
    for row in found:
        online = not row.stopped and bool(row.silent_s < lease_s() or just_started)
        seen.append(Sighting(Offer.model_validate_json(row.record), row.silent_s, online))
    return seen
