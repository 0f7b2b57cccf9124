"""A copy-on-write view of the file system: the script sees its own changes, and the user's files get none.

A changed or new file lies under the scratch folder, at its whole path. A deleted one leaves a marker there. So all the
script's processes share one view. Links are followed here, and never by the kernel, which would leave that view.
"""

from __future__ import annotations

import errno
import hashlib
import mmap
import os
import shutil
import stat
from collections.abc import Sequence

CHANGED, DELETED, EDITION = "files", "deleted", "edition"  # in the scratch folder
_KERNELS_OWN = ("/proc/", "/dev/fd/", "/dev/stdin", "/dev/stdout", "/dev/stderr")  # links that only it can follow
_MOST_LINKS = 40


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


class Overlay:
    """Maps the paths that the script names to those that are used. Its own calls must not be redirected."""

    def __init__(self, scratch: str, folder: str, free_folders: Sequence[str]) -> None:
        self._scratch, self._folder, self._free = scratch, folder, free_folders
        self._changed = os.path.join(scratch, CHANGED)
        self._deleted = os.path.join(scratch, DELETED)
        with open(os.path.join(scratch, EDITION), "ab+") as file:
            file.truncate(8)
            self._edition = mmap.mmap(file.fileno(), 8)  # shared by the processes, and new after any change
        self._known_edition = b""
        self._real_folders: dict[str, str] = {}
        self._untouched: set[str] = set()  # folders, as the script spells them

    def is_untouched(self, path: str) -> bool:
        """Whether the path is already known to be read as it is. No system call, since a loader asks for each file."""
        return self._edition[:] == self._known_edition and path[: path.rfind("/") + 1] in self._untouched

    def forget(self) -> None:
        """Have every process look at the folders anew."""
        self._edition[:] = os.urandom(8)

    def visible(self, path: str, *, follow: bool = True) -> str:
        """The path to read. It does not exist if the script has deleted the file."""
        if path.startswith(_KERNELS_OWN):
            return path
        name = self._name(path, follow=follow)
        spelt = path[: path.rfind("/") + 1]
        folder = self._real_folder(self.unmapped(spelt))
        is_touched = os.path.lexists(self._changed + folder) or self._is_deleted(folder)
        if not is_touched and os.path.isdir(spelt or ".") and os.path.realpath(spelt) == folder:
            self._untouched.add(spelt)
        return self._place(name)

    def writable(self, path: str, *, keep: bool = True, follow: bool = True) -> str:
        """The path to write. With `keep`, it holds a copy of the user's file."""
        if path.startswith(_KERNELS_OWN):
            return path
        name = self._name(path, follow=follow)
        if self._is_free(name):
            return name
        copy = self._copy_of(name)
        if os.path.lexists(copy) or self._is_deleted(name) or not os.path.lexists(name):
            return copy
        mode = os.lstat(name).st_mode
        if stat.S_ISDIR(mode):
            os.makedirs(copy, exist_ok=True)
            self.forget()
        elif not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return name if follow else copy  # a pipe or a device has no content to lose
        elif keep:
            shutil.copy2(name, copy, follow_symlinks=False)
        else:
            os.close(os.open(copy, os.O_CREAT, 0o600))
        return copy

    def remove(self, path: str) -> None:
        """Delete a file, or a folder with all that it holds."""
        name = self._name(path, follow=False)
        target = name if self._is_free(name) else self._copy_of(name)
        if os.path.isdir(target) and not os.path.islink(target):
            shutil.rmtree(target)
        elif os.path.lexists(target):
            os.unlink(target)
        if target != name and os.path.lexists(name):
            os.makedirs(self._deleted, exist_ok=True)
            os.close(os.open(self._marker(name), os.O_CREAT, 0o600))
        self.forget()

    def move(self, source: str, target: str) -> None:
        if not os.path.lexists(self.visible(source, follow=False)):
            raise error(errno.ENOENT, source)
        if self._name(source, follow=False) != self._name(target, follow=False):
            self._copy_all(source)
            os.replace(self.writable(source, follow=False), self.writable(target, keep=False, follow=False))
            self.remove(source)

    def names_in(self, folder: str) -> list[str] | None:
        """The entries of a folder, or None if they are just those that it really has."""
        name = self._name(folder, follow=True)
        place, copy = self._place(name), self._changed + name
        if place == name and not os.path.isdir(copy):
            return None
        names = os.listdir(place) + (os.listdir(copy) if place == name else [])
        return [one for one in dict.fromkeys(names) if os.path.lexists(self._place(os.path.join(name, one)))]

    def unmapped(self, path: str) -> str:
        """An absolute path, as it would be without the scratch folder, into which the script may have moved."""
        if not path.startswith("/"):
            path = os.path.join(os.getcwd(), path)
        if _is_within(path, self._changed):
            return path[len(self._changed) :] or "/"
        return path

    def _copy_of(self, name: str) -> str:
        """Where the file's changed version belongs. That its folder exists there marks the folder as touched."""
        copy = self._changed + name
        if not os.path.isdir(os.path.dirname(copy)):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            self.forget()
        return copy

    def _copy_all(self, path: str) -> None:
        used = self.writable(path, follow=False)
        if _is_within(used, self._changed) and os.path.isdir(used) and not os.path.islink(used):
            for name in self.names_in(path) or []:
                self._copy_all(os.path.join(path, name))

    def _place(self, name: str) -> str:
        """Where a file lies. A folder that is in both places is the user's, with more entries."""
        copy = self._changed + name
        if self._is_deleted(name):
            return copy
        if os.path.lexists(copy) and (os.path.islink(copy) or not (os.path.isdir(copy) and os.path.isdir(name))):
            return copy
        return name

    def _name(self, path: str, *, follow: bool, links: int = 0) -> str:
        """The one absolute name of a file. Only with `follow` is a link that it is itself followed."""
        if links > _MOST_LINKS:
            raise error(errno.ELOOP, path)
        folder, base = os.path.split(self.unmapped(path).rstrip("/") or "/")
        name = os.path.normpath(os.path.join(self._real_folder(folder, links), base))
        if (follow or path.endswith("/")) and os.path.islink(place := self._place(name)):
            return self._name(os.path.join(os.path.dirname(name), os.readlink(place)), follow=True, links=links + 1)
        return name

    def _real_folder(self, folder: str, links: int = 0) -> str:
        if (edition := self._edition[:]) != self._known_edition:
            self._real_folders, self._untouched, self._known_edition = {}, set(), edition
        if (real := self._real_folders.get(folder)) is None:
            real = self._name(folder, follow=True, links=links) if folder.strip("/") else "/"
            self._real_folders[folder] = real
        return real

    def _is_free(self, name: str) -> bool:
        if _is_within(name, self._scratch):
            return True
        # The script's own folder may lie within a free one, such as /dev/shm.
        ours = self._folder if _is_within(name, self._folder) else ""
        return any(_is_within(name, free) and len(free) > len(ours) for free in self._free)

    def _is_deleted(self, name: str) -> bool:
        """Whether the user's file, or a folder above it, is gone from the script's view."""
        if not os.access(self._deleted, os.F_OK):
            return False
        while name != "/":
            if os.access(self._marker(name), os.F_OK):
                return True
            name = os.path.dirname(name)
        return False

    def _marker(self, name: str) -> str:
        return os.path.join(self._deleted, hashlib.sha256(os.fsencode(name)).hexdigest())
