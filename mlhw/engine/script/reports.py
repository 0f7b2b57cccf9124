"""Read what a script's processes report, from the file that they append to."""

import json
from contextlib import suppress
from typing import Any, BinaryIO

from mlhw.events import whole_lines


class ReportReader:
    """Reads on from where the file stands."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    @property
    def offset(self) -> int:
        """Where the first report begins that has yet to be read."""
        return self._file.tell()

    def read_new(self) -> list[dict[str, Any]]:
        """What has been sent since the last call. Each report has a `kind` and a `pid`."""
        found = []
        for line in whole_lines(self._file):
            with suppress(ValueError):  # cut short by a full disk
                found.append(json.loads(line))
        return found
