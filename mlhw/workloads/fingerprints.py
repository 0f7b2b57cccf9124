"""Tell models apart by the content of the files that define them. Nothing here runs a file."""

import ast
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlhw.spec import Script
from mlhw.workloads import zoo
from mlhw.workloads.users_code import is_users_code, read_model_file, users_factory

_NAMED_FILES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".py")
_IMPORTERS = ("import_module", "__import__")


def model_fingerprint(model: str) -> str | None:
    """A digest of the files that define this model, or None if its name alone does.

    It covers a user's file with the local modules and settings files that it uses, or a local transformers
    configuration. Comments, layout and the place of the files leave it unchanged. Raises `InputError` if the
    model's own file cannot be read.
    """
    if is_users_code(model):
        file, factory = users_factory(model)
        return _digest([factory.encode(), *_contents(file.absolute())])
    family, _, name = model.partition(":")
    if family != "transformers" or name in zoo.shipped_configs():
        return None
    config = zoo.transformers_config(name)
    return _digest([json.dumps(config, sort_keys=True).encode()]) if config else None


def script_fingerprint(script: Script) -> str | None:
    """A digest of a script, with the local modules and settings files that it uses or that its arguments name.

    The arguments themselves are left out, since they name folders and devices. None for an installed module.
    """
    folder = Path(script.folder or "")
    named = (arg.rpartition("=")[2] for arg in script.args)
    files = [*own_files(script), *(folder / name for name in named if name.endswith(_NAMED_FILES))]
    contents = [content for file in files if os.path.isfile(file) for content in _contents(file.absolute())]  # noqa: PTH113
    return _digest(contents) if contents else None


def own_files(script: Script) -> list[Path]:
    """The script's file or, for a module, where its files would be if it is a local one."""
    folder = Path(script.folder or "")
    if script.module:
        return [*_module_files(folder, script.path), folder.joinpath(*script.path.split("."), "__main__.py")]
    return [folder / script.path]


def local_files(first: Path) -> list[Path]:
    """The file, and the local modules and settings files that it leads to."""
    return [file for file, _ in _files_and_contents(first)]


def _digest(parts: Sequence[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]


def _contents(first: Path) -> Iterator[bytes]:
    return (content for _, content in _files_and_contents(first))


def _files_and_contents(first: Path) -> Iterator[tuple[Path, bytes]]:
    """The file and each local file that it leads to, with what they hold, in the order in which they are met."""
    files, roots = [first], [first.parent]
    seen = {os.path.realpath(first)}
    for file in files:
        try:
            source = read_model_file(file) if file == first else file.read_bytes()
        except OSError:
            continue  # building the model would fail on it too, and say why
        try:
            tree = ast.parse(source) if file.suffix == ".py" else None
            content = _without_comments(tree) if tree else source
        except (SyntaxError, ValueError, RecursionError):
            tree, content = None, source
        yield file, content
        if tree is None:
            continue
        roots += [folder for folder in _added_to_path(tree, file) if folder not in roots]
        for other in _used_by(tree, file, roots):
            # Unlike pathlib's, these never raise, and a text in the source may be too long for a path.
            if os.path.isfile(other) and (real := os.path.realpath(other)) not in seen:  # noqa: PTH113
                seen.add(real)
                files.append(other)


def _without_comments(tree: ast.Module) -> bytes:
    """The source in one layout. It takes the docstrings out of `tree`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree).encode(errors="backslashreplace")


def _texts(tree: ast.AST) -> list[str]:
    return [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _added_to_path(tree: ast.Module, file: Path) -> Iterator[Path]:
    """The folders that the file may add to `sys.path`: those that it names, from its own folder or the two above."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("sys.path."):
            for folder in file.parents[:3]:
                yield folder
                yield from (folder / text for text in _texts(node))


def _used_by(tree: ast.Module, file: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Where the modules that the file imports, and the settings files that it names, would be."""
    for node in ast.walk(tree):
        names, folders = [], roots
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            if node.level:
                folders = file.parents[node.level - 1 : node.level]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORTERS):
            names = _texts(node)
        for name in names:
            for folder in folders:
                yield from _module_files(folder, name)
    for text in _texts(tree):
        if text.endswith(_NAMED_FILES):
            yield from (folder / text for folder in (file.parent, *roots))


def _module_files(folder: Path, dotted_name: str) -> Iterator[Path]:
    """The files that importing this name from the folder would run: each package on the way, then the module."""
    for part in filter(None, dotted_name.split(".")):
        if part == "*":
            return
        yield folder / f"{part}.py"
        folder /= part
        yield folder / "__init__.py"
