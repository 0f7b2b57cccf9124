"""Time the epochs of the user's own loop as mlhw times its own."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self, SupportsFloat, cast

from mlhw.errors import InputError, StoreError
from mlhw.events import Ended, Header, Label, Started
from mlhw.jobs import bundles, recordings
from mlhw.machine import snapshot
from mlhw.machine.interference import PAUSES
from mlhw.results import Epoch, Pause, Run, Setup
from mlhw.spec import Record, RunSpec


def stated_spec(stated: dict[str, Any]) -> tuple[RunSpec, tuple[str, ...]]:
    """The spec of a run that mlhw did not launch, and its fields that nobody stated."""
    if "script" in stated:
        raise InputError("A recorded run has no setting 'script'. To have mlhw run a script, use lab.measure.")
    spec = RunSpec.parse({"model": "own model", "dataset": "own data", **stated})
    return spec, tuple(field for field in RunSpec.model_fields if field not in {*stated, "task", "script"})


class Recorder:
    """Records one run of your own loop, and stores it when the `with` block ends, however that happens.

    `device` is the one that you train on: a `torch.device` or its name. `settings` are fields of `RunSpec`, such as
    `model`, `dataset`, `batch_size`, `lr` and `seed`. Those left out are shown as not stated.
    """

    def __init__(self, device: object, *, name: str = "", **settings: Any) -> None:
        # The user's own torch: importing one here would cost seconds in a loop that has none.
        self._torch = cast(Any, sys.modules.get("torch"))
        named = str(device)
        if named.startswith(("cuda", "mps")) and self._torch is None:
            raise InputError(f"Timing {named} needs torch to wait for it. Import torch before you make the Recorder.")
        if named == "cuda":
            named = f"cuda:{self._torch.cuda.current_device()}"
        threads = {"threads": self._torch.get_num_threads()} if self._torch else {}
        self._spec, self._unstated = stated_spec({**threads, "epochs": 1, **settings, "device": named})
        self._label = Label.parse({"name": " ".join(name.split())})
        self._opening: list[Record] = []
        self._epochs: list[Epoch] = []
        self._pauses: list[Pause] = []
        self._diverged = False
        self._began: float | None = None
        self._recording: recordings.Recording | None = None
        self.run: Run | None = None
        """The stored run, once the block has ended."""

    def __enter__(self) -> Self:
        if self._recording:
            raise InputError("A Recorder records one run. Make a new one for each repeat.")
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        header = Header(spec=self._spec, source=Path(script).name if script else "a notebook", unstated=self._unstated)
        setup = Setup(device_name=self._device_name(), threads=self._spec.threads)
        self._opening = [header, self._label, Started(), snapshot.snapshot(), setup]
        self._recording = recordings.Recording(header.id, self._opening)
        self._began = time.monotonic()
        return self

    @contextmanager
    def epoch(self) -> Iterator[None]:
        """Time one epoch's training. Keep the evaluation outside it."""
        if self._began is None or self._recording is None:
            raise InputError("Use the Recorder in a block, `with Recorder(...) as recorder:`, so that it can store.")
        self._synchronize()
        paused_before_s = PAUSES.total_s()
        began = time.perf_counter()
        yield
        self._synchronize()
        self._epochs.append(Epoch(epoch=len(self._epochs) + 1, train_s=max(time.perf_counter() - began, 1e-9)))
        self._recording.note(self._epochs[-1])
        if paused_s := PAUSES.total_s() - paused_before_s:
            self._pauses.append(Pause(seconds=round(paused_s, 1), phase="training", epoch=len(self._epochs)))
            self._recording.note(self._pauses[-1])

    def report(self, *, loss: SupportsFloat | None = None, accuracy: SupportsFloat | None = None) -> None:
        """Give the last epoch its training loss, its test accuracy as a fraction, or both. Tensors will do."""
        if not (self._epochs and self._recording):
            raise InputError("Call report() after a `with recorder.epoch():` block has ended.")
        changes: dict[str, float | None] = {}
        if loss is not None:
            value = _number(loss)
            self._diverged = not math.isfinite(value)
            changes["loss"] = None if self._diverged else value
        if accuracy is not None:
            value = _number(accuracy)
            if not 0 <= value <= 1:
                raise InputError(f"The accuracy is a fraction from 0 to 1, not {value:g}. Divide a percentage by 100.")
            changes["accuracy"] = value
        self._epochs[-1] = self._epochs[-1].but(**changes)
        self._recording.note(self._epochs[-1])

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        assert self._began is not None and self._recording
        ending = self._ending(error).but(wall_s=time.monotonic() - self._began)
        self._began = None
        self.run = recordings.finished_run([*self._opening, *self._epochs, *self._pauses], ending)
        try:
            recordings.store(self.run)
        except StoreError as failure:
            rescue = Path(f"mlhw-run-{self.run.id}.zip").absolute()
            rescue.write_bytes(bundles.pack([self.run]))
            self._recording.discard()
            raise StoreError(f"{failure} The run is saved in {rescue}, for `mlhw import`.") from error
        self._recording.discard()

    def _ending(self, error: BaseException | None) -> Ended:
        if isinstance(error, KeyboardInterrupt):
            return Ended(status="cancelled")
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            return Ended(status="failed", error=f"{type(error).__name__}: {error}"[:2000])
        if not self._epochs:
            return Ended(status="failed", error="No epoch was timed. Put each in `with recorder.epoch():`.")
        return Ended(status="diverged" if self._diverged else "succeeded")

    def _device_name(self) -> str:
        if self._spec.device_kind == "cuda":
            return str(self._torch.cuda.get_device_name(self._spec.device))
        return snapshot.cpu_model() + (" GPU" if self._spec.device == "mps" else "")

    def _synchronize(self) -> None:
        if self._spec.device_kind == "cuda":
            self._torch.cuda.synchronize(self._spec.device)
        elif self._spec.device == "mps":
            self._torch.mps.synchronize()


def _number(value: Any) -> float:
    """A number or a tensor as a float. `item` avoids torch's warning about a tensor that needs a gradient."""
    return float(value.item() if hasattr(value, "item") else value)
