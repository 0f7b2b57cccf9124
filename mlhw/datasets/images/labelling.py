"""Label images by their folders, their names or a table, and decide between these where several give labels."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mlhw.datasets.images import class_folders, file_names, parts
from mlhw.datasets.images.parts import HELD_OUT, Located, Part
from mlhw.datasets.labels import Quantity
from mlhw.datasets.spelling import is_word, key, name_key, shown, some

if TYPE_CHECKING:
    from mlhw.datasets.images.label_tables import Listing


class Labelling:
    """The labels and parts found so far. Images are known by their positions."""

    def __init__(self, images: list[Located], listings: list["Listing"], notes: list[str]) -> None:
        self.images, self.listings, self.notes = images, listings, notes
        self.labels: dict[int, str] = {}
        self.parts = [image.part for image in images]
        self.origins = [image.part_folder for image in images]  # the folder or table that gave each its part
        self.used: list[Listing] = []
        self.main: Listing | None = None  # if a table labels the training images

    @property
    def is_quantity(self) -> bool:
        return bool(self.main and self.main.choice and isinstance(self.main.choice.values, Quantity))

    def in_part(self, part: Part | None) -> list[int]:
        return [at for at, own in enumerate(self.parts) if own == part]

    def label_training(self, pool: list[int], target: str | None) -> bool:
        """Label these images by their folders, a table or their names. False if none of the three has classes."""
        folders = [self.images[at].folders for at in pool]
        by_folder = _by_position(pool, class_folders.classes_in(folders))
        by_name = {}
        n_in_classes = sum(n for name, n in Counter(by_folder.values()).items() if not parts.is_container(name))
        if n_in_classes <= len(pool) / 5:  # a stray folder beside a flat one does not make two classes
            by_name = _by_position(pool, file_names.classes_in([self.images[at].file.stem for at in pool]))
        by_path = by_name or by_folder
        table = _best_table(self.listings, pool, target)
        if table and (target is not None or _overrules(table, by_path, of_folders=not by_name)):
            self.main = table
            self._take(table, pool)
            for other in self.listings:
                if other is not table and self._continues(other):
                    self._take(other, pool)
        elif target is not None or not by_path:
            return False
        else:
            self.labels |= by_path
            if by_name:
                at, label = next(iter(by_name.items()))
                example = f"{shown(self.images[at].file.parts[-1])} is {shown(label)}"
                self.notes.append(f"The classes come from the files' names: {example}.")
            else:
                self.notes += class_folders.remarks(folders)
            if table and table.targets and not _agree(table.labels, by_path):
                self.notes.append(
                    f"The classes do not come from {shown(table.file.name)}. To predict one of its columns, choose it "
                    f"as the target: {some(table.targets)}."
                )
        for at in pool:
            self.parts[at] = "train"
        for listing in self.used if self.main else self.listings if by_name else ():
            self._hold_out(listing, pool)
        return True

    def label_held_out(self, group: list[int], classes: set[str]) -> None:
        """Label a test or validation folder with the training classes, in whichever way gives them."""
        # Numbers in folders or names need not mean what the numbers in a table do.
        by_path = self.main is None or any(map(is_word, classes))
        in_folders = class_folders.known_classes_in([self.images[at].folders for at in group], classes)
        if in_folders and self.main is None:
            self.labels |= _by_position(group, in_folders)
            return
        for listing in self.listings:
            if self._labels_held_out(listing, group, classes):
                self._take(listing, group)
        if by_path and not any(at in self.labels for at in group):
            in_names = file_names.known_classes_in([self.images[at].file.stem for at in group], classes)
            self.labels |= _by_position(group, in_folders or in_names)
            if in_names and not in_folders:
                self.notes.append(f"The classes in {some(self.origins_of(group))} come from the files' names.")

    def origins_of(self, group: Sequence[int]) -> list[str]:
        return sorted({self.origins[at] for at in group})

    def _continues(self, other: "Listing") -> bool:
        """Whether a table has the same labels as the main one, for further images."""
        assert self.main is not None and self.main.choice is not None
        if other.choice is None or _is_placeholder(other):
            return False
        ours, theirs = self.main.choice, other.choice
        if ours.column is None or theirs.column is None:
            return ours.column == theirs.column and set(theirs.used) <= set(ours.used)
        both_labels = other.part in HELD_OUT and ours.evident and theirs.evident
        return both_labels or name_key(ours.column) == name_key(theirs.column)

    def _labels_held_out(self, listing: "Listing", group: list[int], classes: set[str]) -> bool:
        if listing is self.main or (self.main and self._continues(listing)):
            return True
        found = [listing.labels[at] for at in group if at in listing.labels]
        if not found or listing.choice is None or _is_placeholder(listing):
            return False
        # A column of numbers under another name may match numbered classes by chance.
        meant = self.main is None and (listing.choice.evident or listing.header[0] == "column 1")
        return (meant or any(map(is_word, classes))) and sum(key(label) in classes for label in found) > len(found) / 2

    def _take(self, listing: "Listing", group: list[int]) -> None:
        new = {at: listing.labels[at] for at in group if at in listing.labels and at not in self.labels}
        self.labels |= new
        matters = new or any(listing.parts.get(at) in HELD_OUT for at in group)
        if matters and not any(listing is other for other in self.used):
            assert listing.choice is not None
            self.used.append(listing)
            self.notes += [f"Took labels from {listing.choice.source} of {shown(listing.file.name)}.", *listing.notes]

    def _hold_out(self, listing: "Listing", pool: list[int]) -> None:
        """Follow a table that, by its name or in a column, says which images are for testing."""
        held_out = [at for at in pool if listing.parts.get(at, "train") != "train"]
        if len(held_out) < sum(at in self.labels for at in pool):
            for at in held_out:
                self.parts[at], self.origins[at] = listing.parts[at], listing.file.name
            if held_out and not any(listing is other for other in self.used):
                self.used.append(listing)


def _by_position(group: Sequence[int], labels: Sequence[str | None] | None) -> dict[int, str]:
    return {at: label for at, label in zip(group, labels or (), strict=False) if label}


def _best_table(listings: Sequence["Listing"], pool: Sequence[int], target: str | None) -> "Listing | None":
    """The table that labels these images: one for training before one for testing, plain labels before a guess."""

    def rank(listing: "Listing") -> tuple[bool, bool, int]:
        return listing.part not in HELD_OUT, listing.is_of_labels, sum(at in listing.labels for at in pool)

    if target is not None:
        listings = [each for each in listings if each.choice and name_key(each.choice.column or "") == name_key(target)]
    return max((listing for listing in listings if rank(listing)[2]), key=rank, default=None)


def _overrules(table: "Listing", by_path: dict[int, str], *, of_folders: bool) -> bool:
    """Whether to take a table's labels although the images' paths give classes too."""
    if not by_path:
        return True
    assert table.choice is not None
    in_words = any(map(is_word, table.choice.values.classes))
    if _agree(table.labels, by_path):  # then the one that has names for the classes
        return in_words and not any(map(is_word, set(by_path.values())))
    if of_folders and any(map(parts.is_container, set(by_path.values()))):
        return True
    covers = sum(at in table.labels for at in by_path) > len(by_path) / 2
    return covers and (table.is_of_labels or (in_words and not of_folders))


def _agree(ours: dict[int, str], theirs: dict[int, str]) -> bool:
    """Whether two labellings group the images that they share alike, whatever they call the groups."""
    pairs = {(label, theirs[at]) for at, label in ours.items() if at in theirs}
    return len(pairs) == len({label for label, _ in pairs}) == len({label for _, label in pairs}) > 1


def _is_placeholder(listing: "Listing") -> bool:
    return listing.part != "train" and len(listing.labels) > 2 and len(set(listing.labels.values())) == 1
