"""Send the libraries that open files in native code through the overlay."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any

from mlhw.engine.script.inside.files.overlay import Overlay
from mlhw.engine.script.inside.files.redirected import Redirected
from mlhw.engine.script.inside.imports import when_imported

# Functions that hand a path to native code: the module, the name, the path's place and keyword, and its use.
_NATIVE = (
    ("torch.serialization", "save", 1, "f", "replace"),
    ("torch.serialization", "load", 0, "f", "read"),
    ("torch.jit._serialization", "save", 1, "f", "replace"),
    ("torch.jit._serialization", "load", 0, "f", "read"),
    ("torch.jit", "ScriptModule.save", 1, "f", "replace"),
    ("torch.jit", "RecursiveScriptModule.save", 1, "f", "replace"),
    ("torch.jit", "ScriptFunction.save", 1, "filename", "replace"),
    ("torchvision.io.image", "write_file", 0, "filename", "replace"),
    ("torchvision.io.image", "read_file", 0, "path", "read"),
    ("tokenizers", "Tokenizer.save", 1, "path", "replace"),
    ("subprocess", "Popen.__init__", 10, "cwd", "read"),
    ("safetensors", "serialize_file", 1, "filename", "replace"),
    ("safetensors", "safe_open", 0, "filename", "read"),
    ("sqlite3.dbapi2", "connect", 0, "database", "edit"),
    ("h5py", "File.__init__", 1, "name", "by mode"),
    ("cv2", "imwrite", 0, "filename", "replace"),
    ("cv2", "imread", 0, "filename", "read"),
    ("pyarrow", "memory_map", 0, "path", "by mode"),
    ("pyarrow", "OSFile", 0, "path", "by mode"),
    ("pyarrow.parquet.core", "read_table", 0, "source", "read"),
    ("pyarrow.parquet.core", "ParquetWriter.__init__", 1, "where", "replace"),
)


def redirect_libraries(overlay: Overlay) -> None:
    for module, function, place, keyword, use in _NATIVE:
        when_imported(module, partial(_redirect_native, overlay, function, place, keyword, use))


def _redirect_native(overlay: Overlay, function: str, place: int, keyword: str, use: str, module: Any) -> None:
    *classes, name = function.split(".")
    holder = getattr(module, classes[0], None) if classes else module
    if (original := getattr(holder, name, None)) is None:
        return

    def mapped(_: Any, path: Any, mode: object) -> Any:
        if not isinstance(path, (str, os.PathLike)) or os.fsdecode(path) in ("", ":memory:"):
            return path
        text = os.fsdecode(path)
        if text.startswith("file:") or "://" in text:  # an address, not a path
            return path
        if use == "read" or (use == "by mode" and mode in ("r", "rb")):
            return path if overlay.is_untouched(text) else overlay.visible(text)
        return overlay.writable(text, keep=use != "replace" and mode not in ("w", "wb"))

    path_to_use = Redirected(lambda path, _: path, mapped)

    def redirected(*args: Any, **kwargs: Any) -> Any:
        mode = kwargs.get("mode", args[place + 1] if len(args) > place + 1 else "r") if use == "by mode" else None
        if keyword in kwargs:
            kwargs[keyword] = path_to_use(kwargs[keyword], mode)
        elif len(args) > place:
            args = (*args[:place], path_to_use(args[place], mode), *args[place + 1 :])
        return original(*args, **kwargs)

    with suppress(TypeError):  # a native class may be closed to changes
        setattr(holder, name, update_wrapper(redirected, original, updated=()))
