"""The devices that ran one job, each at its best, the fastest first."""

from collections.abc import Sequence

from mlhw.analysis.language import Text, joined, phrase
from mlhw.analysis.pace import Pace, common_pace
from mlhw.analysis.parity import parity
from mlhw.analysis.series import Series, by_place, differing, metrics_of
from mlhw.analysis.speedup import Contrast

_JOB = frozenset({"model", "dataset", "target", "ignore", "image_size", "seq_len", "n_parameters"})


def of_job(series: Sequence[Series], like: Series) -> list[Series]:
    """The finished networks that are not known to have trained another model, or on other data, than `like`."""

    def same_job(one: Series) -> bool:
        # What a user's script calls its model is no evidence that it is another one.
        names = _JOB - {"model"} if one.lead.source or like.lead.source else _JOB
        return names.isdisjoint(differing((like, one))) and len(metrics_of((like, one))) < 2

    alike = [one for one in series if one.finished and not one.classical and same_job(one)]
    return list(filter(common_pace(alike).of, alike))


def ranked(series: Sequence[Series]) -> list[Series]:
    """The best series of each device, among series of one job."""
    pace = common_pace(series)
    return sorted((_best(here, pace) for here in by_place(series).values()), key=lambda one: pace.of(one) or 0)


def _best(on_one_device: Sequence[Series], pace: Pace) -> Series:
    """The fastest series, leaving out any that gains its time by learning less in as many epochs."""

    def learns_less(one: Series) -> bool:
        gaps = (parity(other, one) for other in on_one_device if other.spec.epochs == one.spec.epochs)
        return any(gap and gap.differs and gap.difference < 0 for gap in gaps)

    return min((one for one in on_one_device if not learns_less(one)), key=lambda one: pace.of(one) or 0)


def in_words(ranking: Sequence[Series], top: Contrast) -> Text:
    """The ranking as a clause. `top` compares its first two."""
    first, second, *rest = ranking
    pace = common_pace(ranking)
    places = phrase("ranking.two", ahead=pace.of(first), behind=pace.of(second), per=pace.per)
    if rest:
        behind = (phrase("ranking.place", name=one.label, time=pace.of(one)) for one in rest)
        places = phrase("ranking.more", two=places, rest=joined(behind, "and"))
    key = "ranking.at_best" if top.leader is first else "ranking.level"
    return phrase(key, first=first.label, second=second.label, ratio=max(top.speedup, 1 / top.speedup), places=places)
