"""Find each image's class in its file's name, as in cat.0.jpg, Abyssinian_12.jpg or 0001_cat.png."""

import re
from collections.abc import Collection, Iterator, Sequence

from mlhw.datasets.images import parts
from mlhw.datasets.spelling import key

# Where a class may stand, in the order tried.
_PLACES = tuple(
    re.compile(pattern)
    for pattern in (
        r"([^\W\d_]\D*?)[ _.(#-]*\d+\)?(?:[ _.(-].*)?",  # great_dane_12, cloudy7, healthy (1)
        r"([^ _.-]+)[ _.-].+",  # class0_12, cat_9f3a, 3_0042
        r"(.+)[ _.-][^ _.-]+",  # great_dane_9f3a
        r".*\d[ _.-]+([^\W\d_]\D*)",  # 0001_great_dane
        r".+[ _.-]([^ _.-]+)",  # 0042_3
    )
)
_WITH_DIGIT = re.compile(r"([^\W\d_]\D*?(?:(?<=[^\W\d_])\d)?)[ _.(#-]+\d+\)?(?:[ _.(-].*)?")  # type1_12
# What cameras and programs call any picture.
_NO_CLASS = re.compile(
    r"(img|image|imagen|im|pic|picture|photo|foto|dsc[a-z]?|dcim|pxl|p|gopr|dji|mvimg|vid|video|frame|file|scan|sample|copy"
    r"|id|download|untitled|screen ?shot|captura|whats ?app)( (img|image|wa|at|from|de pantalla|copy))*|img e"
)
LEAST_SHARE = 0.8  # of the names, that must give a class


def classes_in(stems: Sequence[str]) -> list[str | None] | None:
    """Each name's class, if the names fall into a few groups. Words go before numbers, and few numbers before many."""
    numbered = []
    for labels in _readings(stems):
        found = [label for label in labels if label]
        distinct = set(map(key, set(found)))
        if len(found) < LEAST_SHARE * len(stems) or not 2 <= len(distinct) <= len(found) / 2:
            continue
        if not any(label.isdecimal() for label in distinct):
            if not all(map(parts.part_of, distinct)):
                return labels
        elif len(distinct) <= len(found) / 5 and all(len(label) <= 2 for label in distinct):
            numbered.append(labels)
    return min(numbered, key=lambda labels: len(set(labels)), default=None)


def known_classes_in(stems: Sequence[str], classes: Collection[str]) -> list[str | None] | None:
    """Each name's class, if most names hold one of `classes`, which are keys."""
    for labels in _readings(stems):
        found = [label for label in labels if label and key(label) in classes]
        # test_0.png to test_9.png are a count, even where the classes are 0 to 9.
        counting = all(label.isdecimal() for label in found) and len(set(found)) > len(found) / 2
        if len(found) >= LEAST_SHARE * len(stems) and not counting:
            return labels
    return None


def _readings(stems: Sequence[str]) -> Iterator[list[str | None]]:
    stems = [re.sub(r"^(train|test|val|valid)[ _.-]+(?=[^\W\d_])", "", stem, flags=re.IGNORECASE) for stem in stems]
    # type1 and type2 are two classes, but cat1 to cat40 number the cats.
    keeps_digit = all(_WITH_DIGIT.fullmatch(stem) for stem in stems if _PLACES[0].fullmatch(stem))
    for place in (_WITH_DIGIT, *_PLACES) if keeps_digit else _PLACES:
        labels = [match[1] if (match := place.fullmatch(stem)) else None for stem in stems]
        generic = {label for label in set(labels) if label and len(label) > 1 and _is_generic(label)}
        yield [None if label in generic else label for label in labels]


def _is_generic(label: str) -> bool:
    return _NO_CLASS.fullmatch(parts.words_of(label)) is not None
