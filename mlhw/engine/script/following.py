"""Keep account of a running script from its reports: how far it has come, and what has been measured so far."""

from collections import defaultdict, deque
from collections.abc import Iterable

from mlhw.engine.script import steps
from mlhw.engine.script.epochs import EpochCutter
from mlhw.engine.script.findings import Findings, Report, main_loader
from mlhw.engine.script.steps import Grouping, Step
from mlhw.results import Epoch, Progress
from mlhw.spec import Script

KEPT_STEPS = 5_000  # of a whole run, whose step is the mean of its latest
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
        self._fetch_s: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_KEPT_FETCHES))
        self._warming: list[Step] | None = []  # None once warm-up is over
        self._warm: deque[Step] = deque(maxlen=KEPT_STEPS if script.whole else None)
        self._warm_s = 0.0
        self._synchronized: list[Step] = []
        self._uncut: list[Step] = []  # of a whole run, those that no epoch has yet
        self._cutter = EpochCutter()
        self._after_last_update_s: float | None = None

    def take(self, reports: Iterable[Report]) -> None:
        for report in reports:
            kind = report["kind"]
            if kind == "torch":
                self.torch = report
            elif kind == "training":
                self.is_training = True
            elif kind == "loader":
                self._loaders[report["key"]] = report
            elif kind == "fetch" and not report["first"]:
                self._fetch_s[report["key"]].append(report["seconds"])
            elif kind in ("facts", "update", "finished"):
                self._pid = self._pid or report["pid"]
                if report["pid"] == self._pid:
                    self._take_own(report)

    def close(self) -> None:
        """The script has ended, so its last step is whole."""
        self._add(self._grouping.finish())

    @property
    def is_warm(self) -> bool:
        return self._warming is None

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
        timed = steps.like_most(list(self._warm)[-latest:])[: None if self.script.whole else asked]
        if self._warming:
            timed = steps.like_most(self._warming[1:]) or self._warming[-1:]
            timed = timed[-(asked or max(1, len(timed) // 2)) :]
        timed = timed or list(self._warm)[-1:]
        if not timed:
            return None
        loader = main_loader(timed, self._loaders)
        fetch_s = self._fetch_s[loader["key"]] if loader else ()
        return Findings(self.script, self.facts, timed, self._split() if self._on_gpu else timed, loader, fetch_s)

    def new_epochs(self, found: Findings, *, at_end: bool = False) -> list[Epoch]:
        """The epochs of a whole run that have ended since the last call."""
        loader = found.loader["key"] if found.loader and not self.script.steps_per_epoch else None
        uncut, self._uncut = self._uncut, []
        if not (loader or found.steps_per_epoch):
            return []
        usual = sorted(found.timed, key=lambda step: step.seconds)[len(found.timed) // 2]
        ended = [epoch for step in uncut for epoch in self._cutter.add(step, usual, loader, found.steps_per_epoch)]
        # A last epoch that was left early would pass for a fast one. One step less is a dropped remainder.
        length = self._cutter.last_steps or found.steps_per_epoch
        if at_end and length and self._cutter.steps >= max(1, length - 1):
            ended += self._cutter.finish(self._after_last_update_s or 0.0)
        return ended

    def progress(self, found: Findings | None) -> Progress:
        if not self.is_warm:
            return Progress(activity=f"Warming up, step {self.n_steps + 1:,}")
        if not self.script.whole:
            timed = min(len(self._warm), self.script.steps or len(self._warm))
            activity = "Splitting a step" if self._synchronized else f"Timing step {timed + 1:,}"
            return Progress(epoch=1, step=timed, steps=self.script.steps or 0, activity=activity)
        cutter, length = self._cutter, found.steps_per_epoch if found else None
        if not length:
            return Progress(epoch=1, step=self.n_steps, activity=f"Step {self.n_steps:,}")
        activity = f"Epoch {cutter.number:,}, step {cutter.steps:,} of {length:,}"
        return Progress(
            epoch=cutter.number, step=cutter.steps, steps=length, elapsed_s=cutter.train_s, activity=activity
        )

    @property
    def _on_gpu(self) -> bool:
        return bool(self.facts.get("device", "cpu") != "cpu")

    def _split(self) -> list[Step]:
        """The first such step is left out: the loader ran ahead while the GPU caught up."""
        return steps.like_most(self._synchronized[1:])

    def _take_own(self, report: Report) -> None:
        if report["kind"] == "facts":
            self.facts = {**self.facts, **report}
        elif report["kind"] == "update":
            self._add(self._grouping.add(report))
        else:
            self._after_last_update_s = report["seconds"]

    def _add(self, ended: list[Step]) -> None:
        for step in ended:
            self.n_steps += 1
            if self.script.whole:
                self._uncut.append(step)
            if step.synchronized:
                self._synchronized.append(step)
            elif self._warming is None:
                self._warm.append(step)
                self._warm_s += step.seconds
            else:
                self._warming.append(step)
                prefetched = max((loader["prefetched"] for loader in self._loaders.values()), default=0)
                if (count := steps.warm_up_steps(self._warming, prefetched)) is not None:
                    self._warm.extend(self._warming[count:])
                    self._warm_s = sum(step.seconds for step in self._warm)
                    self._warming = None
