"""What a program can read from the results of `mlhw.lab` may grow, but nothing in it may go or change its name.

Each line of records.json is an attribute path from a public name, so the classes along it may move or be renamed.
`[]` is any item of a sequence or any key or value of a mapping, and `()` is the result of a call.
"""

import dataclasses
import inspect
import json
from functools import cached_property
from pathlib import Path
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from mlhw import lab

RECORD = Path(__file__).parents[1] / "frozen" / "records.json"
PUBLIC = {name: getattr(lab, name) for name in lab.__all__}
PUBLIC_CLASSES = {thing: name for name, thing in PUBLIC.items() if inspect.isclass(thing)}
PROTOCOL_METHODS = ("__enter__", "__exit__", "__iter__", "__len__", "__getitem__", "__contains__")


def surface():
    lines = set()
    for name, thing in PUBLIC.items():
        if inspect.isclass(thing):
            lines.update(lines_of_class(f"lab.{name}", thing, ancestors=()))
        else:
            lines.update(lines_of_type(f"lab.{name}()", result_type(thing), ancestors=()))
    return lines


def lines_of_type(path, annotation, ancestors):
    """What can be reached from a value of this type. `ancestors` are the classes on the way to it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        for value in arguments:
            yield f"{path} may be {value}"
    elif origin is Annotated:
        yield from lines_of_type(path, arguments[0], ancestors)
    elif origin in (Union, UnionType):
        for choice in arguments:
            yield from lines_of_type(path, choice, ancestors)
    elif origin is not None:
        for item in arguments:
            yield from lines_of_type(f"{path}[]", item, ancestors)
    elif annotation in PUBLIC_CLASSES:
        yield f"{path} is a lab.{PUBLIC_CLASSES[annotation]}"
    elif is_ours(annotation) and annotation not in ancestors:
        yield from lines_of_class(path, annotation, ancestors)


def lines_of_class(path, cls, ancestors):
    ancestors = (*ancestors, cls)
    if issubclass(cls, BaseModel):
        yield f"{path} is a pydantic model"
    if issubclass(cls, tuple):
        yield f"{path} unpacks as {', '.join(cls._fields)}"
    for name, annotation in field_types(cls).items():
        yield f"{path}.{name}"
        yield from lines_of_type(f"{path}.{name}", annotation, ancestors)
    for name, member in own_members(cls).items():
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            yield f"{path}.{name}"
            yield from lines_of_type(f"{path}.{name}", result_type(getter), ancestors)
        elif name in PROTOCOL_METHODS:
            yield f"{path}.{name}()"
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield from lines_of_method(f"{path}.{name}", getattr(cls, name), ancestors)


def lines_of_method(path, method, ancestors):
    yield f"{path}()"
    arguments = [argument for argument in inspect.signature(method).parameters.values() if argument.name != "self"]
    for place, argument in enumerate(arguments):
        if argument.kind is argument.VAR_KEYWORD:
            yield f"{path}(**)"
        else:
            position = "" if argument.kind is argument.KEYWORD_ONLY else f"{place} "
            optional = "" if argument.default is argument.empty else "="
            yield f"{path}({position}{argument.name}{optional})"
    yield from lines_of_type(f"{path}()", result_type(method), ancestors)


def field_types(cls):
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    if issubclass(cls, tuple) or dataclasses.is_dataclass(cls):
        return {name: annotation for name, annotation in get_type_hints(cls).items() if not name.startswith("_")}
    return {}


def own_members(cls):
    """The public members that mlhw defines, without those inherited from a library."""
    members = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        for name, member in vars(base).items():
            if name in PROTOCOL_METHODS or not (name.startswith("_") or hasattr(BaseModel, name)):
                members[name] = member
    return members


def is_ours(thing):
    return inspect.isclass(thing) and thing.__module__.partition(".")[0] == "mlhw"


def result_type(function):
    return get_type_hints(function).get("return")


def test_nothing_that_a_result_offered_has_gone():
    assert sorted(set(json.loads(RECORD.read_text())) - surface()) == []


def test_no_result_grew_unnoticed():
    added = sorted(surface() - set(json.loads(RECORD.read_text())))
    assert added == [], f"if these are meant, add them to {RECORD.name}"


def test_a_recorder_holds_its_run_once_the_block_has_ended():
    with lab.Recorder("cpu") as recorder:
        assert recorder.run is None
        with recorder.epoch():
            pass
    assert isinstance(recorder.run, lab.Run)


def test_the_same_except_clauses_catch_each_error():
    assert issubclass(lab.InputError, ValueError)
    assert issubclass(lab.InputError, lab.MlhwError)
    assert issubclass(lab.StoreError, lab.MlhwError)
