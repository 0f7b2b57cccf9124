"""A model in the user's own file, named FILE.py:FACTORY. The file is read here, and never run."""

import ast
from pathlib import Path

from mlhw.errors import InputError, unknown
from mlhw.spec import RunSpec


def runs_users_code(spec: RunSpec) -> bool:
    """Whether this run executes the user's code: a script, or a model in a file."""
    return spec.script is not None or is_users_code(spec.model)


def is_users_code(model: str) -> bool:
    """Whether building this model runs a file of the user's: FILE.py:FACTORY."""
    return model.rpartition(":")[0].endswith(".py")


def users_factory(model: str) -> tuple[Path, str]:
    file, _, factory = model.rpartition(":")
    return Path(file).expanduser(), factory


def read_model_file(file: Path) -> bytes:
    try:
        if file.is_fifo():  # reading it would wait for ever
            raise InputError(f"The model file {file} is a pipe. Save the model in a file.")
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"The model file {file} cannot be read: {error.strerror}. Check the path.") from None


def check_factory(model: str) -> None:
    """Raise `InputError` unless the file is Python that defines or imports the factory's name."""
    file, factory = users_factory(model)
    source = read_model_file(file)
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"The model file {file} is not valid Python: {error}.") from None
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    if factory not in names and "*" not in names:
        defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        raise unknown(f"function in {file.name}:", factory, defined)
