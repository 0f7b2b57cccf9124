"""Log the epochs that a whole script finished and its engine did not live to log.

The script reports each epoch before it goes on, but the engine reads those reports only once a second. Whoever finds
the engine dead therefore runs `python -m mlhw.engine.script.salvage LOG SCRATCH_FOLDER`, which reads the rest.
"""

import pickle
import sys
from contextlib import suppress
from pathlib import Path

from mlhw import events, paths
from mlhw.engine.script.following import LIVE_STEPS, Following
from mlhw.engine.script.inside import channel
from mlhw.engine.script.records import notices_of, records_of
from mlhw.engine.script.reports import ReportReader
from mlhw.workloads.fingerprints import script_fingerprint

_BOOKMARK = "bookmark.pickle"


def leave_bookmark(scratch: Path, following: Following, offset: int) -> None:
    """Keep what the reports up to `offset` came to, so that `salvage` can go on from there."""
    with suppress(OSError):
        paths.write_atomically(scratch / _BOOKMARK, pickle.dumps((following.abridged(), offset)))


def salvage(log: Path, scratch: Path) -> None:
    run = events.read_run(log)
    if not run.active:
        return
    assert run.spec.script
    assert run.machine
    bookmark = scratch / _BOOKMARK
    following, offset = pickle.loads(bookmark.read_bytes()) if bookmark.exists() else (Following(run.spec.script), 0)
    with (scratch / channel.REPORTS).open("rb") as file:
        file.seek(offset)
        following.take(ReportReader(file).read_new())
    following.close()
    found = following.findings(LIVE_STEPS)
    if found is None:
        return
    if not run.script_steps:
        events.append(log, *records_of(found, run.spec, run.machine, script_fingerprint(run.spec.script)))
    # The engine may have logged some of these, and died before its next bookmark.
    latest = run.epochs[-1].epoch if run.epochs else 0
    epochs = [epoch for epoch in following.new_epochs(found, at_end=True) if epoch.epoch > latest]
    notices = [notice for notice in notices_of(found, following, run.spec) if notice not in run.notices]
    events.append(log, *epochs, *notices)


if __name__ == "__main__":
    salvage(Path(sys.argv[1]), Path(sys.argv[2]))
