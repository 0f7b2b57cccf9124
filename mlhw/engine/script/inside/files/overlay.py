"""A copy-on-write view of the file system: the script sees its own changes, and the user's files get none.

A changed or new file lies under the scratch folder, at its whole path. A deleted one leaves a marker there. So all the
script's processes share one view.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Sequence

CHANGED, DELETED = "files", "deleted"  # in the scratch folder
_OPEN_ALREADY = ("/dev/fd/", "/dev/stdout", "/dev/stderr", "/proc/self/fd/", "/proc/self/task/")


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
        self._real_folders: dict[str, str] = {}

    def visible(self, path: str) -> str:
        """The path to read. It does not exist if the script has deleted the file."""
        name = self._name(path)
        copy = self._changed + name
        if self._is_deleted(name):
            return copy
        if os.path.lexists(copy) and not (os.path.isdir(copy) and os.path.isdir(name)):
            return copy
        return name if ".." in path else self._unmapped(path)  # the way up may start in a folder of its own

    def writable(self, path: str, *, keep: bool = True, follow: bool = True) -> str:
        """The path to write. With `keep`, it holds a copy of the user's file. With `follow`, links are followed."""
        if path.startswith(_OPEN_ALREADY):
            return path
        name = self._name(path)
        if follow:
            name = self._unmapped(os.path.realpath(self.visible(name)))
        if self._is_free(name):
            return name
        copy = self._changed + name
        if not _is_within(os.path.realpath(os.path.dirname(copy)), self._changed):  # through a link of its own
            parent = os.path.realpath(os.path.dirname(copy))
            return self.writable(os.path.join(parent, os.path.basename(copy)), keep=keep, follow=follow)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if os.path.lexists(copy) or self._is_deleted(name) or not os.path.lexists(name):
            return copy
        mode = os.lstat(name).st_mode
        if stat.S_ISDIR(mode):
            os.makedirs(copy, exist_ok=True)
        elif not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return name if follow else copy  # a pipe or a device has no content to lose
        elif keep:
            shutil.copy2(name, copy, follow_symlinks=False)
        else:
            os.close(os.open(copy, os.O_CREAT, 0o600))
        return copy

    def remove(self, path: str) -> None:
        """Delete a file, or a folder with all that it holds."""
        name = self._name(path)
        target = name if self._is_free(name) else self._changed + name
        if not _is_within(os.path.realpath(os.path.dirname(target)), self._changed) and target != name:
            self.remove(os.path.join(os.path.realpath(os.path.dirname(target)), os.path.basename(name)))
            return
        if os.path.isdir(target) and not os.path.islink(target):
            shutil.rmtree(target)
        elif os.path.lexists(target):
            os.unlink(target)
        if target != name and os.path.lexists(name):
            os.makedirs(self._deleted, exist_ok=True)
            os.close(os.open(self._marker(name), os.O_CREAT, 0o600))

    def move(self, source: str, target: str) -> None:
        if not os.path.lexists(self.visible(source)):
            raise error(errno.ENOENT, source)
        if self._name(source) != self._name(target):
            self._copy_all(source)
            os.replace(self.writable(source, follow=False), self.writable(target, keep=False, follow=False))
            self.remove(source)

    def names_in(self, folder: str) -> list[str] | None:
        """The entries of a folder, or None if they are just those that it really has."""
        name = self._unmapped(os.path.realpath(self.visible(folder)))
        copy = self._changed + name
        if not (os.path.isdir(copy) or os.path.isdir(self._deleted)):
            return None
        names = os.listdir(self.visible(folder)) + (os.listdir(copy) if os.path.isdir(copy) else [])
        return [one for one in dict.fromkeys(names) if os.path.lexists(self.visible(os.path.join(name, one)))]

    def _copy_all(self, path: str) -> None:
        used = self.writable(path, follow=False)
        if _is_within(used, self._changed) and os.path.isdir(used) and not os.path.islink(used):
            for name in self.names_in(path) or []:
                self._copy_all(os.path.join(path, name))

    def _name(self, path: str) -> str:
        """The one absolute name of a file, without following a link that it is itself."""
        folder, base = os.path.split(self._unmapped(path).rstrip("/") or "/")
        if base in (".", ".."):
            return os.path.realpath(os.path.join(folder, base))
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], base)

    def _unmapped(self, path: str) -> str:
        """An absolute path, as it would be without the scratch folder, into which the script may have moved."""
        if not path.startswith("/"):
            path = os.path.join(os.getcwd(), path)
        return path[len(self._changed) :] or "/" if _is_within(path, self._changed) else path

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
