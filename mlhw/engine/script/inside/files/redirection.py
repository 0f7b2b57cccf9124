"""Send Python's file functions through the overlay."""

from __future__ import annotations

import builtins
import errno
import fcntl
import io
import os
import pathlib
import shutil
import sys
from collections.abc import Callable
from typing import Any

from mlhw.engine.script.inside.files.entries import Entries, Entry
from mlhw.engine.script.inside.files.libraries import redirect_libraries
from mlhw.engine.script.inside.files.overlay import Overlay, error
from mlhw.engine.script.inside.files.redirected import Redirected

_READING = ("stat", "access", "statvfs", "getxattr", "listxattr")
_CHANGING = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr", "mkfifo", "chflags")
_SUPPORT_LISTS = (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids)


def redirect_writes(scratch: str, folder: str, free_folders: list[str]) -> None:
    sys.dont_write_bytecode = True
    overlay = Overlay(scratch, folder, free_folders)
    files = _Files(overlay)
    replaced: dict[str, Callable[..., Any]] = dict.fromkeys(_READING, files.read) | dict.fromkeys(
        _CHANGING, files.change
    )
    replaced |= {name: getattr(files, name) for name in ("open", "mkdir", "rmdir", "listdir", "scandir", "symlink")}
    replaced |= {"remove": files.unlink, "unlink": files.unlink, "rename": files.move, "replace": files.move}
    replaced |= {"lstat": files.read_link, "readlink": files.read_link}
    replaced |= {name: getattr(files, name) for name in ("link", "chdir", "getcwd")}
    for name, redirected in replaced.items():
        if hasattr(os, name):
            _replace(os, name, Redirected(getattr(os, name), redirected))
    _replace(shutil, "rmtree", Redirected(shutil.rmtree, files.rmtree))
    _replace(io, "open", _Open(io.open, overlay))
    redirect_libraries(overlay)


def _replace(module: Any, name: str, new: Any) -> None:
    """Replace a function, also where modules that are already loaded have taken it under another name."""
    old = getattr(module, name)
    holders: list[Any] = [module, builtins, getattr(pathlib, "_NormalAccessor", module)]  # the last until Python 3.10
    holders += [sys.modules[loaded] for loaded in ("bz2", "tarfile", "tokenize") if loaded in sys.modules]
    for holder in holders:
        for alias in [alias for alias, value in vars(holder).items() if value is old]:
            setattr(holder, alias, new)
    for supported in _SUPPORT_LISTS:
        if old in supported:
            supported.add(new)


class _Open(Redirected):
    """`open`, made to go through `os.open`. The file object keeps the name that the script gave."""

    def __init__(self, original: Callable[..., Any], overlay: Overlay) -> None:
        super().__init__(original, original)
        self._overlay = overlay

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        only_reads = (args[1] if len(args) > 1 else kwargs.get("mode", "r")) in ("r", "rb", "rt")
        if only_reads and args and _is_untouched(self._overlay, args[0]):
            return self._original(*args, **kwargs)
        if len(args) < 8 and kwargs.get("opener") is None:
            kwargs["opener"] = lambda path, flags: os.open(path, flags, 0o666)
        return self._original(*args, **kwargs)


def _is_untouched(overlay: Overlay, path: Any) -> bool:
    return not isinstance(path, int) and overlay.is_untouched(os.fsdecode(path))


def _text(path: Any, dir_fd: int | None = None) -> str:
    """A path argument as text, from the folder that `dir_fd` is open on."""
    text = os.fsdecode(path)
    if not text:
        raise error(errno.ENOENT, text)
    if dir_fd is None:
        return text
    if sys.platform == "darwin":
        return os.path.join(os.fsdecode(fcntl.fcntl(dir_fd, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")), text)
    return os.path.join(os.readlink(f"/proc/self/fd/{dir_fd}"), text)


class _Files:
    """The functions of `os`, each given the original first."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def read(self, original: Any, path: Any, *args: Any, follow: bool = True, **kwargs: Any) -> Any:
        dir_fd = kwargs.pop("dir_fd", None)
        if isinstance(path, int) or (dir_fd is None and _is_untouched(self._overlay, path)):
            return original(path, *args, **kwargs)
        follow = follow and kwargs.get("follow_symlinks", True)
        try:
            return original(self._overlay.visible(_text(path, dir_fd), follow=follow), *args, **kwargs)
        except OSError as problem:
            problem.filename = os.fspath(path)
            raise

    def read_link(self, original: Any, path: Any, *, dir_fd: int | None = None) -> Any:
        found = self.read(original, path, follow=False, dir_fd=dir_fd)
        return os.fsencode(found) if isinstance(found, str) and isinstance(os.fspath(path), bytes) else found

    def chdir(self, original: Any, path: Any) -> None:
        self.read(original, path)
        self._overlay.forget()

    def getcwd(self, original: Any) -> str:
        return self._overlay.unmapped(original())

    def change(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(path, int):
            name = _text(path, kwargs.pop("dir_fd", None))
            path = self._overlay.writable(name, follow=kwargs.get("follow_symlinks", True))
        return original(path, *args, **kwargs)

    def open(self, original: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
        if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
            return self.read(original, path, flags, mode, dir_fd=dir_fd)
        follow = not flags & (os.O_NOFOLLOW | os.O_EXCL)
        used = self._overlay.writable(_text(path, dir_fd), keep=not flags & os.O_TRUNC, follow=follow)
        return original(used, flags, mode)

    def mkdir(self, original: Any, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        original(self._new(_text(path, dir_fd)), mode)

    def symlink(
        self, original: Any, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None
    ) -> None:
        original(src, self._new(_text(dst, dir_fd)))
        self._overlay.forget()

    def link(
        self, original: Any, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None, **_: Any
    ) -> None:
        original(self._overlay.writable(_text(src, src_dir_fd)), self._new(_text(dst, dst_dir_fd)))

    def move(self, _: Any, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
        self._overlay.move(_text(src, src_dir_fd), _text(dst, dst_dir_fd))

    def unlink(self, _: Any, path: Any, *, dir_fd: int | None = None) -> None:
        name = _text(path, dir_fd)
        found = self._overlay.visible(name, follow=False)
        if not os.path.lexists(found):
            raise error(errno.ENOENT, name)
        if os.path.isdir(found) and not os.path.islink(found):
            raise error(errno.EISDIR, name)
        self._overlay.remove(name)

    def rmdir(self, _: Any, path: Any, *, dir_fd: int | None = None) -> None:
        name = _text(path, dir_fd)
        if self.listdir(os.listdir, name):
            raise error(errno.ENOTEMPTY, name)
        self._overlay.remove(name)

    def rmtree(self, original: Any, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> None:
        name = os.fsdecode(path) and _text(path, dir_fd)
        found = name and self._overlay.visible(name, follow=False)
        if os.path.isdir(found) and not os.path.islink(found):
            self._overlay.remove(name)
        else:
            original(found, *args, **kwargs)  # which refuses it in its own way

    def listdir(self, original: Any, path: Any = None) -> Any:
        if isinstance(path, int):
            return original(path)
        path = "." if path is None else os.fspath(path)
        names = self._overlay.names_in(_text(path))
        if names is None:
            names = self.read(original, os.fsdecode(path))
        return names if isinstance(path, str) else [os.fsencode(name) for name in names]

    def scandir(self, original: Any, path: Any = None) -> Any:
        if isinstance(path, int):
            return original(path)
        path = "." if path is None else os.fspath(path)
        is_as_spelt = os.path.realpath(_text(path)) == self._overlay.visible(_text(path)) and os.path.isdir(path)
        if is_as_spelt and self._overlay.names_in(_text(path)) is None:
            return original(path)
        return Entries(Entry(path, name) for name in self.listdir(os.listdir, path))

    def _new(self, name: str) -> str:
        if os.path.lexists(self._overlay.visible(name, follow=False)):
            raise error(errno.EEXIST, name)
        return self._overlay.writable(name, follow=False)
