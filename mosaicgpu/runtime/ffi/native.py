"""Builds small native functions for the host with LLVM, reading and writing ctypes structures by field name."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import llvmlite.binding as llvm
from llvmlite import ir

from mosaicgpu.integers import ceil_div

POINTER = ir.PointerType()
NULL = ir.Constant(POINTER, None)
I8, I64 = ir.IntType(8), ir.IntType(64)

T = TypeVar("T")


def immortal(value: T) -> T:
    """Keeps `value` through interpreter shutdown, when XLA's threads may still use its address."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _llvm_type(ctype: Any) -> ir.Type:
    if ctype is None:
        return ir.VoidType()
    if ctype in (ctypes.c_void_p, ctypes.c_char_p) or not issubclass(ctype, ctypes._SimpleCData):
        return POINTER
    return ir.IntType(8 * ctypes.sizeof(ctype))


def _signature(prototype: Any) -> ir.FunctionType:
    return ir.FunctionType(_llvm_type(prototype._restype_), [_llvm_type(ctype) for ctype in prototype._argtypes_])


def _value(value: Operand, expected: ir.Type) -> ir.Value:
    if isinstance(value, Place):
        return value.get()
    return ir.Constant(expected, int(value)) if isinstance(value, int) else value


@dataclass(frozen=True)
class _Callee:
    """A function pointer with its signature, which llvmlite cannot take from an opaque pointer."""

    pointer: ir.Value
    function_type: ir.FunctionType

    def get_reference(self) -> str:
        return self.pointer.get_reference()


class Place:
    """Memory of a known ctypes type, like an lvalue in C. Fields and subscripts follow pointers.

    Nothing is read until `get`, or until the place is used as an operand.
    """

    def __init__(self, builder: ir.IRBuilder, address: ir.Value, ctype: Any) -> None:
        self._builder, self.address, self._ctype = builder, address, ctype

    def _at(self, base: ir.Value, offset: ir.Value, ctype: Any) -> Place:
        return Place(self._builder, self._builder.gep(base, [offset], source_etype=I8), ctype)

    def __getattr__(self, name: str) -> Place:
        if issubclass(self._ctype, ctypes._Pointer):
            return getattr(Place(self._builder, self.get(), self._ctype._type_), name)
        offset = getattr(self._ctype, name).offset
        return self._at(self.address, I64(offset), dict(self._ctype._fields_)[name])

    def __getitem__(self, index: Operand) -> Place:
        base = self.address if issubclass(self._ctype, ctypes.Array) else self.get()
        element = self._ctype._type_
        return self._at(base, self._builder.mul(_value(index, I64), I64(ctypes.sizeof(element))), element)

    def __call__(self, *arguments: Operand) -> ir.Value:
        signature = _signature(self._ctype)
        values = [_value(argument, expected) for argument, expected in zip(arguments, signature.args, strict=True)]
        return self._builder.call(_Callee(self.get(), signature), values)

    def get(self) -> ir.Value:
        # Attribute bytes may lie at any address.
        return self._builder.load(self.address, typ=_llvm_type(self._ctype), align=1)

    def set(self, value: Operand) -> None:
        expected = _llvm_type(self._ctype)
        stored = _value(value, expected)
        if stored.type != expected:  # With opaque pointers, LLVM itself would write the wrong number of bytes.
            raise TypeError(f"cannot store {stored.type} in {self._ctype.__name__}")
        self._builder.store(stored, self.address)

    def get_atomic(self, ordering: str) -> ir.Value:
        return self._builder.load_atomic(
            self.address, ordering, ctypes.sizeof(self._ctype), typ=_llvm_type(self._ctype)
        )


Operand: TypeAlias = Place | ir.Value | int


class Builder(ir.IRBuilder):
    """An IR builder with variables and structured control flow."""

    def __init__(self, function: ir.Function) -> None:
        variables, body = function.append_basic_block("variables"), function.append_basic_block("body")
        super().__init__(body)
        self._variables = ir.IRBuilder(variables)
        self._variables.position_before(self._variables.branch(body))

    def view(self, address: ir.Value, ctype: Any) -> Place:
        return Place(self, address, ctype)

    def static(self, value: Any) -> Place:
        """The memory of a ctypes object, which from now on is never freed."""
        return self.view(self.inttoptr(I64(ctypes.addressof(immortal(value))), POINTER), type(value))

    def variable(self, ctype: Any, value: Operand | None = None, **fields: Operand) -> Place:
        """A place on the stack: zero, but for `value` or the `fields` given."""
        words = ir.ArrayType(I64, ceil_div(ctypes.sizeof(ctype), 8))
        address = self._variables.alloca(words)
        address.type = POINTER
        self.store(ir.Constant(words, None), address)
        place = self.view(address, ctype)
        if value is not None:
            place.set(value)
        for name, field in fields.items():
            getattr(place, name).set(field)
        return place

    def stack_array(self, element: Any, count: Place, align: int) -> Place:
        """An uninitialised array whose length is known only at run time."""
        address = self.alloca(ir.ArrayType(I8, ctypes.sizeof(element)), count.get())
        address.type, address.align = POINTER, align
        return self.view(address, element * 0)

    def compare(self, left: Operand, relation: str, right: Operand) -> ir.Value:
        """An unsigned comparison."""
        first = _value(left, I64)
        return self.icmp_unsigned(relation, first, _value(right, first.type))

    @contextmanager
    def when(self, left: Operand, relation: str, right: Operand) -> Iterator[None]:
        with self.if_then(self.compare(left, relation, right)):
            yield

    @contextmanager
    def loop(self) -> Iterator[ir.Block]:
        """Repeats the body until it returns, or branches to the block that this yields."""
        head, after = self.append_basic_block("loop"), self.append_basic_block("after")
        self.branch(head)
        self.position_at_end(head)
        yield after
        self.branch(head)
        self.position_at_end(after)

    @contextmanager
    def count(self, stop: Place) -> Iterator[ir.Value]:
        """Runs the body for each index below `stop`."""
        counter = self.variable(ctypes.c_int64)
        with self.loop() as after:
            index = counter.get()
            with self.when(index, ">=", stop):
                self.branch(after)
            yield index
            counter.set(self.add(index, I64(1)))


class Module:
    """Native functions that are compiled together and last as long as the process."""

    def __init__(self) -> None:
        self._module = ir.Module()
        self._prototypes: dict[str, Any] = {}

    def define(self, name: str, prototype: Any) -> Builder:
        """Starts a function whose signature is that of a `ctypes.CFUNCTYPE`."""
        self._prototypes[name] = prototype
        return Builder(ir.Function(self._module, _signature(prototype), name))

    def compile(self) -> dict[str, Any]:
        """Each function, as a ctypes function pointer."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # Unoptimised: this runs at import, and the driver's time dwarfs that of the code around it.
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0, jit=True)
        module = llvm.parse_assembly(str(self._module), immortal(llvm.create_context()))
        module.verify()
        engine = immortal(llvm.create_mcjit_compiler(module, machine))
        engine.finalize_object()
        return {name: prototype(engine.get_function_address(name)) for name, prototype in self._prototypes.items()}
