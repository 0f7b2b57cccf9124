"""Read the scalars of TensorBoard's event files, with its own library."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mlhw.errors import InputError
from mlhw.lab.exchange.logs import columns
from mlhw.lab.exchange.logs.boundaries import Point, check_runs
from mlhw.lab.exchange.logs.records import Remark, check_length
from mlhw.lab.exchange.logs.scalars import Scalars

_PART = f"({columns.TRAINING}|{columns.HELD_OUT})"
_FRAME_BYTES = 16  # a record's length, and two checksums


def is_event_file(file: Path) -> bool:
    """Whether the file begins as all event files do, whatever its name."""
    with file.open("rb") as stream:
        return b"brain.Event:" in stream.read(64)


def read(files: Sequence[Path], root: Path, remarks: list[Remark]) -> list[Scalars]:
    """A run for each folder, with those of its folders that hold a part of it, such as train/ and validation/."""
    runs: dict[Path, Scalars] = {}
    spans: dict[Path, list[tuple[float, float]]] = {}
    trained_in = {file.parent.parent for file in files if re.fullmatch(columns.TRAINING, file.parent.name)}
    n_values = 0
    for file in files:
        series: dict[str, list[Point]] = {}
        moments = []
        for event in _events(file, remarks):
            moments.append(event.wall_time)
            for tag, value in _scalars(event):
                series.setdefault(tag, []).append(Point(event.wall_time, event.step, value))
                n_values += 1
            check_length(root.name, n_values)
        folder = file.parent
        if tags := _tags_of_part(folder.name, list(series), beside_training=folder.parent in trained_in):
            folder, series = folder.parent, dict(zip(tags, series.values(), strict=True))
        name = folder.relative_to(root).as_posix() if root in folder.parents else ""
        run = runs.setdefault(folder, Scalars(name or root.name, settings={"run": name} if name else {}))
        for tag, points in series.items():
            run.series.setdefault(tag, []).extend(points)
        if moments:
            spans.setdefault(folder, []).append((moments[0], max(moments)))
    for folder, its_spans in spans.items():
        # A file that is opened while another is still written to belongs to the same process.
        written_until = -math.inf
        for opened_s, last_s in sorted(its_spans):
            if opened_s > written_until:
                runs[folder].opened_s.append(opened_s)
            written_until = max(written_until, last_s)
    logged = [run for run in runs.values() if run.series]
    check_runs(len(logged))
    if len(logged) == 1:
        logged[0].settings.clear()  # so that it is the same run as when its own folder is given
    return logged


def _tags_of_part(folder: str, tags: Sequence[str], *, beside_training: bool) -> list[str] | None:
    """The tags with the name of the part that their folder holds. None if the folder is a run's own."""
    if len(tags) == 1 and folder.startswith(prefix := tags[0].replace("/", "_") + "_"):
        # PyTorch's add_scalars("acc", {"val": …}) writes the tag acc into a folder acc_val.
        key = folder.removeprefix(prefix)
        if re.search(f"(^|_){_PART}(_|$)", key.lower()):
            return [f"{key}/{tags[0]}" if re.fullmatch(_PART, key.lower()) else key]
    # A whole run may be called test, or train as Ultralytics has it, whose tags then name their parts themselves.
    if beside_training and re.fullmatch(_PART, folder) and not any("/" in tag for tag in tags):
        return [f"{folder}/{tag}" for tag in tags]
    return None


def _events(file: Path, remarks: list[Remark]) -> Iterator[Any]:
    try:
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
        from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
        from tensorboard.compat.proto.event_pb2 import Event
    except ImportError:
        raise InputError(
            'TensorBoard\'s event files need the logs extra, which is not installed: pip install "mlhw[logs]". '
            "A CSV that is downloaded from TensorBoard needs none."
        ) from None
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    n_read = 0
    for record in RawEventFileLoader(str(file.absolute())).Load():
        try:
            event = Event.FromString(record)
        except DecodeError:  # as in a TFRecord file of something else
            break
        n_read += len(record) + _FRAME_BYTES
        if math.isfinite(event.wall_time):
            yield event
    if n_read < file.stat().st_size:
        remarks.append(Remark(f"{file.name} is cut short or damaged after {n_read:,} bytes. The rest is left out."))


def _scalars(event: Any) -> Iterator[tuple[str, float]]:
    """The event's single numbers. PyTorch writes them as such, and TensorFlow as tensors with no dimension."""
    for value in event.summary.value:
        kind = value.WhichOneof("value")
        if kind == "simple_value":
            yield value.tag, _as_written(value.simple_value)
        elif kind == "tensor" and not value.tensor.tensor_shape.dim and not value.tensor.string_val:
            from tensorboard.util.tensor_util import make_ndarray

            try:
                number = make_ndarray(value.tensor)
            except (ValueError, TypeError, KeyError):  # its bytes are not one number of its type
                continue
            if number.dtype.kind in "fiu":
                yield value.tag, _as_written(float(number))


def _as_written(value: float) -> float:
    """A single-precision number without the digits that it never had: 0.85, not 0.8500000238."""
    return float(f"{value:.7g}")
