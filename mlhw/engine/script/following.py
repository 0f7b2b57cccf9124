"""Keep account of a running script from its reports: how far it has come, and what has been measured so far."""

import copy
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import partial

from mlhw.engine.script import steps
from mlhw.engine.script.epochs import EpochCutter, Pass
from mlhw.engine.script.findings import Findings, Report, feeding
from mlhw.engine.script.steps import Grouping, Step
from mlhw.results import Epoch, Progress
from mlhw.spec import Script

KEPT_STEPS = 5_000  # of a whole run, whose step is the mean of its latest
LIVE_STEPS = 200  # that the figures of a running script come from. More would take CPU time that the script needs
SPLIT_STEPS = 5
_KEPT_FETCHES = 2_000


class Following:
    """Of several processes that train, it follows the first to report an update."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.torch: Report | None = None
        self.facts: Report = {}
        self.is_training = False
        self.n_steps = 0
        self._pid: int | None = None
        self._grouping = Grouping()
        self._loaders: dict[str, Report] = {}
        self._fetches: defaultdict[str, deque[Report]] = defaultdict(partial(deque, maxlen=_KEPT_FETCHES))
        self.is_warm = False
        self._warming: list[Step] = []
        self._warm: deque[Step] = deque(maxlen=KEPT_STEPS if script.whole else None)
        self._warm_s = 0.0
        self._synchronized: list[Step] = []
        self._uncut: list[Step] = []  # of a whole run, those that no epoch has yet
        self._cutter = EpochCutter()
        self._n_epochs = 0
        self._last_length: int | None = None  # of the latest epoch, in steps
        self._after_last_update_s: float | None = None  # known once the script has ended by itself
        self._is_evaluation_cut = False

    def take(self, reports: Iterable[Report]) -> None:
        for report in reports:
            kind = report["kind"]
            if kind == "torch":
                self.torch = report
            elif kind == "training":
                self.is_training = True
            elif kind == "loader":
                self._loaders[report["key"]] = report
            elif kind == "fetch":
                self._fetches[report["dataset"]].append(report)
            elif kind in ("facts", "updates", "finished"):
                self._pid = self._pid or report["pid"]
                if report["pid"] == self._pid:
                    self._take_own(report)

    def close(self, *, succeeded: bool = False) -> None:
        """The script has ended, so its last step is whole."""
        self._add(self._grouping.finish())
        if succeeded and self._after_last_update_s is None:  # a forked process ends without a last report
            self._after_last_update_s = 0.0

    def abridged(self) -> "Following":
        """A copy that is quick to save, with only the steps that it needs to go on cutting epochs."""
        short = copy.copy(self)
        short._warm = deque(list(self._warm)[-LIVE_STEPS:], maxlen=KEPT_STEPS)
        short._warming = self._warming[-LIVE_STEPS:]
        return short

    @property
    def has_enough(self) -> bool:
        """Whether a brief measurement has timed its steps."""
        if not steps.may_be_enough(len(self._warm), self._warm_s, self.script.steps):
            return False
        workers = max((loader["workers"] for loader in self._loaders.values()), default=0)
        return steps.is_enough(steps.like_most(self._warm), self.script.steps, workers)

    @property
    def lacks_split(self) -> bool:
        """Whether it trains on a GPU, and has yet to take enough of the steps in which each part waits for that."""
        slow = sum(step.seconds for step in self._synchronized) >= steps.LONGEST_TIMED_S and self._split()
        return self._on_gpu and len(self._split()) < SPLIT_STEPS and not slow

    def findings(self, latest: int = 0) -> Findings | None:
        """From the steps after warm-up, or just the `latest` of them. If it ended sooner, from its last steps."""
        asked = self.script.steps
        warm = list(self._warm)[-latest:]
        timed = steps.like_most(warm)[: None if self.script.whole else asked]
        if not warm:  # also where warm-up ended with its very last step
            timed = steps.like_most(self._warming[1:]) or self._warming[-1:]
            timed = timed[-(asked or max(1, len(timed) // 2)) :]
        timed = timed or warm[-1:]
        if not timed:
            return None
        loaders = feeding(timed, self._loaders)
        fetches = self._fetches[loaders[0]["dataset"]] if loaders else ()
        split = self._split() if self._on_gpu else timed
        return Findings(self.script, self.facts, timed, split, warm, loaders, fetches)

    def new_epochs(self, found: Findings, *, at_end: bool = False) -> list[Epoch]:
        """The epochs of a whole run that have ended since the last call."""
        loader, longest = found.epochs_loader, found.longest_epoch
        uncut, self._uncut = self._uncut, []
        passes = [ended for step in uncut for ended in self._cutter.add(step, found.usual_step, loader, longest)]
        if passes:
            self._last_length = passes[-1].steps
        if at_end and (last := self._last_pass(found)):
            passes.append(last)
            self._is_evaluation_cut = self._after_last_update_s is None
        first, self._n_epochs = self._n_epochs + 1, self._n_epochs + len(passes)
        return [
            Epoch(epoch=number, train_s=ended.train_s, eval_s=ended.eval_s)
            for number, ended in enumerate(passes, start=first)
            if ended.train_s > 0
        ]

    @property
    def unevaluated_epoch(self) -> int | None:
        """The last epoch, if the script was stopped before its evaluation was timed."""
        return self._n_epochs if self._is_evaluation_cut else None

    def progress(self, found: Findings | None) -> Progress:
        if not self.is_warm:
            return Progress(activity=f"Warming up, step {self.n_steps + 1:,}")
        if not self.script.whole:
            timed = min(len(self._warm), self.script.steps or len(self._warm))
            activity = "Splitting a step" if self._synchronized else f"Timing step {timed + 1:,}"
            return Progress(epoch=1, step=timed, steps=self.script.steps or 0, activity=activity)
        length = found.steps_per_epoch if found else None
        if not length:
            return Progress(epoch=1, step=self.n_steps, activity=f"Step {self.n_steps:,}")
        number, (step, train_s, _) = self._n_epochs + 1, self._cutter.current
        activity = f"Epoch {number:,}, step {step:,} of {length:,}"
        return Progress(epoch=number, step=step, steps=length, elapsed_s=train_s, activity=activity)

    @property
    def _on_gpu(self) -> bool:
        return bool(self.facts.get("device", "cpu") != "cpu")

    def _split(self) -> list[Step]:
        """The first such step is left out: the loader ran ahead while the GPU caught up."""
        return steps.like_most(self._synchronized[1:])

    def _last_pass(self, found: Findings) -> Pass | None:
        """The epoch that was under way, if it is whole. One that was left early would pass for a fast one."""
        last, after_s = self._cutter.current, self._after_last_update_s
        length = self._last_length or found.steps_per_epoch
        spare = 0 if after_s is None else 1  # in a script that ended by itself, one step less is a dropped remainder
        if not length or last.steps < max(1, length - spare):
            return None
        return last._replace(eval_s=last.eval_s + (after_s or 0))

    def _take_own(self, report: Report) -> None:
        if report["kind"] == "facts":
            highest = max(report.get("peak_gpu_mib") or 0, self.facts.get("peak_gpu_mib") or 0)  # scripts reset it
            self.facts = {**self.facts, **report, "peak_gpu_mib": highest or None}
        elif report["kind"] == "updates":
            self._add([step for update in report["updates"] for step in self._grouping.add(update)])
        else:
            self._after_last_update_s = report["seconds"]

    def _add(self, ended: list[Step]) -> None:
        for step in ended:
            self.n_steps += step.count
            if self.script.whole:
                self._uncut.append(step)
            if step.synchronized:
                self._synchronized.append(step)
            elif self.is_warm:
                self._warm.append(step)
                self._warm_s += step.seconds
            else:
                self._warming.append(step)
                prefetched = max((loader["prefetched"] for loader in self._loaders.values()), default=0)
                if (count := steps.warm_up_steps(self._warming, prefetched)) is not None:
                    self._warm.extend(self._warming[count:])
                    self._warm_s = sum(step.seconds for step in self._warm)
                    self.is_warm = True
