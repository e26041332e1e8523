"""Lists the public API, and tells whether one signature takes every call that another took."""

import argparse
import ast
import dataclasses
import inspect
import types
from typing import Any, NamedTuple

import numpy as np

import mosaicgpu as mg
from mosaicgpu.__main__ import command_line
from mosaicgpu.errors import Location
from mosaicgpu.tools.profiler.spans import Span
from mosaicgpu.tools.report.notes import Cause, Instructions, Note
from mosaicgpu.tools.tuning.decorator import Autotune, Tuned
from mosaicgpu.tools.tuning.outcome import Outcome, Trial

MODULES = (mg, mg.tma, mg.cp_async, mg.wgmma, mg.tcgen05, mg.extend, mg.kernels, mg.sim, mg.testing)
# Only mosaicgpu makes these, so their constructors are no promise.
GIVEN = (mg.Value, mg.Ref, mg.CompiledKernel, mg.Picture, mg.Profile, mg.Report, mg.Simulation, mg.extend.Thread)
GIVEN += (mg.extend.FragmentedArray, mg.sim.Counters, mg.sim.LineCounters)
# These are not exported either, and only the members named here are promised.
RETURNED = {
    Location: "file line column end_column",
    Autotune: "options",
    Tuned: "tune",
    Outcome: "best trials card on_zeros",
    Trial: "config seconds skipped",
    Note: "file line kind instructions roles way inserted causes",
    Instructions: "opcode repeats vector_bytes bank_ways",
    Cause: "file line",
    Span: "kernel call block role region start duration multiprocessor",
}
_BINARY = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift matmul"
_OTHERS = "lt le gt ge eq ne neg pos abs invert getitem setitem len iter enter exit call"
OPERATORS = [*(prefix + name for name in _BINARY.split() for prefix in ("", "r")), *_OTHERS.split()]


class Entry(NamedTuple):
    """A field has no `thing`: its class's docstring speaks for it."""

    name: str
    thing: Any = None
    signature: str = ""
    members: tuple = ()


def exported(module):
    things = {name: getattr(module, name) for name in module.__all__}
    prefix = module.__name__.replace("mosaicgpu", "mg")
    return [_entry(f"{prefix}.{name}", x) for name, x in things.items() if not isinstance(x, types.ModuleType)]


def returned():
    return [Entry(kind.__name__, kind, members=_members(kind, names.split())) for kind, names in RETURNED.items()]


def lines():
    entries = [*(entry for module in MODULES for entry in exported(module)), *returned()]
    found = [entry.name + entry.signature for entry in entries]
    found += [f"{entry.name}.{member.name}{member.signature}" for entry in entries for member in entry.members]
    found += [line for entry in entries if inspect.isclass(entry.thing) for line in _protocols(entry)]
    return sorted([*found, *_commands(command_line())])


def _protocols(entry):
    """A class's exported bases, and the operators that do more than refuse."""
    exported = {getattr(mg, name) for name in mg.__all__ if inspect.isclass(getattr(mg, name))}
    for base in (base for base in entry.thing.__mro__[1:] if base in exported or base is UserWarning):
        yield f"{entry.name} is a {base.__name__}"
    for name in OPERATORS if entry.thing not in RETURNED else ():
        method = getattr(entry.thing, f"__{name}__", None)
        is_incidental = name == "eq" and entry.thing in GIVEN and dataclasses.is_dataclass(entry.thing)
        if inspect.isfunction(method) and method.__annotations__.get("return") != "NoReturn" and not is_incidental:
            yield f"{entry.name}.__{name}__"


def _commands(parser):
    for position, action in enumerate(action for action in parser._actions if action.dest != "help"):
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from (command.prog, *_commands(command))
        else:
            for flag in action.option_strings or [f"{action.metavar} at {position}"]:
                yield from (f"{parser.prog} {flag} {choice}".strip() for choice in action.choices or [""])


def _entry(name, thing):
    if not inspect.isclass(thing):
        return Entry(name, thing, _signature(thing) if callable(thing) else "")
    if issubclass(thing, BaseException) and thing is not mg.KernelError:
        return Entry(name, thing)
    ours = [kind for kind in thing.__mro__ if kind.__module__.startswith("mosaicgpu")]
    names = dict.fromkeys(each for kind in ours for each in (*inspect.get_annotations(kind), *vars(kind)))
    members = _members(thing, [each for each in names if not each.startswith("_")])
    return Entry(name, thing, "" if thing in GIVEN else _signature(thing), members)


def _members(kind, names):
    def member(name):
        if name in inspect.get_annotations(kind):
            return Entry(name)
        thing = getattr(kind, name)
        return Entry(name, thing, _signature(thing) if callable(thing) else "")

    return tuple(map(member, names))


class _Bare(str):
    __repr__ = str.__str__


def _signature(function):
    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and isinstance(default, type | np.dtype):
            default = _Bare(np.dtype(default).name)
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(p) for p in parameters if p.name != "self" and not p.name.startswith("_")]))


def broken(released, present):
    """The released lines that a caller can no longer count on."""
    now = dict(line.partition("(")[::2] for line in present)
    parts = {line: line.partition("(")[::2] for line in released}
    return [line for line, (name, old) in parts.items() if name not in now or not _takes_all(old, now[name])]


def _takes_all(old, new):
    if not old or not new:
        return old == new
    (order, keywords, defaults, rest), (new_order, new_keywords, new_defaults, new_rest) = map(_parse, (old, new))
    in_place = all(name in (None, other) for name, other in zip(order, new_order, strict=False))
    # A parameter is known by its position, or else by its name.
    known = [*range(len(order)), *(keywords - set(order))]
    moved = {key: new_order.index(key) if key in new_order else key for key in known}
    return (
        in_place
        and len(new_order) >= len(order)
        and keywords <= new_keywords
        and rest <= new_rest
        and ("*" not in rest or len(new_order) == len(order))
        and ("**" not in rest or new_keywords == keywords)
        and all(defaults[key] in (None, new_defaults[moved[key]]) for key in known)
        and all(default is not None for key, default in new_defaults.items() if key not in moved.values())
    )


def _parse(parameters):
    """The names by position, or None where no caller can use one; the keywords; the defaults; and any * and **."""
    found = ast.parse(f"def f({parameters}: pass").body[0].args
    order = [*[None] * len(found.posonlyargs), *(each.arg for each in found.args)]
    only = [each.arg for each in found.kwonlyargs]
    given = [*[None] * (len(order) - len(found.defaults)), *found.defaults, *found.kw_defaults]
    defaults = {key: x and ast.unparse(x) for key, x in zip([*range(len(order)), *only], given, strict=True)}
    rest = {mark for mark, name in (("*", found.vararg), ("**", found.kwarg)) if name}
    return order, {*filter(None, order), *only}, defaults, rest
