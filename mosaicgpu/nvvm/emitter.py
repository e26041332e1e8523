"""Builds one kernel's NVVM IR: its entry point, control flow, calls and source lines."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from llvmlite import ir

from mosaicgpu.errors import Location
from mosaicgpu.nvvm.types import (
    CLUSTER_POINTER,
    GENERIC_POINTER,
    GLOBAL_POINTER,
    I1,
    I8,
    I16,
    I32,
    I64,
    SHARED_POINTER,
    VOID,
)
from mosaicgpu.nvvm.words import Integer, Word

TRIPLE = "nvptx64-nvidia-cuda"
INLINED_CALLS_IN_A_BLOCK = 128

_CONSTRAINTS = {"i1": "b", "i16": "h", "half": "h", "bfloat": "h", "i32": "r", "i64": "l", "float": "f"}


class Parameter(enum.Enum):
    """Kinds of kernel parameter, with their LLVM attributes."""

    INPUT = "noalias readonly align 16"  # Nothing writes it, so loads may take the non-coherent path.
    OUTPUT = "align 16"  # With noalias, LLVM would carry its values across barriers.
    TENSOR_MAP = 'byval([128 x i8]) align 64 "nvvm.grid_constant"'


@dataclass(frozen=True)
class _Attributes:
    """Stands in for llvmlite's attribute sets, which refuse the attributes that they do not know."""

    text: str

    def _to_list(self, type: ir.Type) -> list[str]:
        return [self.text]


class Emitter:
    def __init__(
        self,
        entry: str,
        parameters: Sequence[Parameter],
        *,
        threads: int,
        cluster: tuple[int, int, int],
        registers: int | None,
        shared_alignment: int,
    ) -> None:
        self.module = ir.Module("mosaicgpu")
        self.module.triple = TRIPLE
        types = [GENERIC_POINTER if kind is Parameter.TENSOR_MAP else GLOBAL_POINTER for kind in parameters]
        self._function = ir.Function(self.module, ir.FunctionType(VOID, types), entry)
        self._function.calling_convention = "ptx_kernel"
        self.arguments = self._function.args
        for argument, kind in zip(self.arguments, parameters, strict=True):
            argument.attributes = _Attributes(kind.value)
        settings = {"reqntid": threads, "maxnreg": registers}
        attributes = ["convergent", *(f'"nvvm.{key}"="{value}"' for key, value in settings.items() if value)]
        if cluster != (1, 1, 1):
            attributes.append(f'"nvvm.cluster_dim"="{",".join(map(str, cluster))}"')
        self._function.attributes = _Attributes(" ".join(attributes))

        self.shared = ir.GlobalVariable(self.module, ir.ArrayType(I8, 0), "shared_memory", addrspace=3)
        self.shared.linkage, self.shared.align = "external", shared_alignment
        self.shared.type = SHARED_POINTER
        self._variables = ir.IRBuilder(self._function.append_basic_block("variables"))
        self._start = self._function.append_basic_block("start")
        self.builder = ir.IRBuilder(self._start)
        self.unpacked: dict[ir.Value, tuple[ir.Value, range]] = {}  # The word that an element came from, and its bits.
        self.ptx_version = 0  # The oldest that has every instruction emitted, where that is later than the target's.
        self._inlined_calls = 0
        self._strings: dict[str, ir.Value] = {}
        self._lines = _LineTable(self.module, self._function)
        self._no_unroll = self.module.add_metadata([self.module.add_metadata(["llvm.loop.unroll.disable"])])
        self._no_unroll.operands = (self._no_unroll, *self._no_unroll.operands)

    def finish(self) -> str:
        self.builder.ret_void()
        self._variables.branch(self._start)
        return str(self.module)

    def at(self, location: Location | None) -> None:
        """Credits what follows to a source line."""
        if location is not None:
            self.builder.debug_metadata = self._lines.node(location)

    def require_ptx(self, version: int) -> None:
        self.ptx_version = max(self.ptx_version, version)

    def word(self, value: ir.Value) -> Word:
        return Word(self.builder, value)

    def value(self, integer: Integer, type: ir.IntType = I32) -> ir.Value:
        return ir.Constant(type, integer) if isinstance(integer, int) else integer.resized(type.width).value

    def compare(self, a: Integer, relation: str, b: Integer, *, signed: bool = True) -> ir.Value:
        word = self.word(ir.Constant(ir.IntType(64), a)) if isinstance(a, int) else a
        return word.compare(relation, b, signed=signed)

    def offset(self, pointer: ir.Value, nbytes: Integer) -> ir.Value:
        if nbytes == 0:
            return pointer
        index = ir.Constant(ir.IntType(64), nbytes) if isinstance(nbytes, int) else nbytes.value
        return self.builder.gep(pointer, [index], source_etype=I8)

    def variable(self, type: ir.Type, initial: ir.Value | None = None) -> ir.Value:
        """A slot that each thread has from the kernel's start. LLVM turns it into a register."""
        slot = self._variables.alloca(type)
        if initial is not None:
            self._variables.store(initial, slot)
        return slot

    def frozen(self, value: ir.Value) -> ir.Value:
        """LLVM's `freeze`, which llvmlite lacks. It is the identity, and costs nothing."""
        instruction = ir.Instruction(self.builder.block, value.type, "freeze", [value])
        self.builder._insert(instruction)
        return instruction

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Calls `llvm.<name>`. One that the target lacks aborts the process, so ops state the features they need."""
        return self.call(f"llvm.{name}", result, *arguments)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        function = self.module.globals.get(name)
        if function is None:
            function = ir.Function(self.module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return self.builder.call(function, arguments)

    def inlined_call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Calls a library function. Every so often a branch that ptxas folds away ends the block, because LLVM's back
        end slows down on a block that inlining has made vast."""
        self._inlined_calls += 1
        if self._inlined_calls % INLINED_CALLS_IN_A_BLOCK == 0:
            with self.when(self.ptx("mov.pred $0, 0;", [I1], [], effects="order")[0]):
                self.ptx("", [], [], effects="order")
        return self.call(name, result, *arguments)

    def string(self, text: str) -> ir.Value:
        """The generic address of a C string. In PTX it is a list of numbers, so any text is safe."""
        if text not in self._strings:
            data = bytearray(text.encode(errors="replace") + b"\0")
            variable = ir.GlobalVariable(self.module, ir.ArrayType(I8, len(data)), f"text{len(self._strings)}", 1)
            variable.initializer = ir.Constant(variable.value_type, data)
            variable.linkage, variable.global_constant, variable.type = "internal", True, GLOBAL_POINTER
            self._strings[text] = variable
        return self.builder.addrspacecast(self._strings[text], GENERIC_POINTER)

    def ptx(
        self,
        text: str,
        results: Sequence[ir.Type],
        operands: Sequence[ir.Value],
        *,
        initial: Sequence[ir.Value] = (),
        effects: Literal["none", "order", "memory"] = "memory",
        convergent: bool = False,
    ) -> list[ir.Value]:
        """Inline PTX whose `$n` count `results`, then `operands`. The results start as `initial`, if that is given.

        With "order" it keeps its place among side effects, and with "memory" among loads and stores too.
        """
        pure = effects == "none"
        outputs = [I16 if type == I8 else type for type in results]  # PTX has no 8-bit registers to speak of.
        inputs = list(map(self._in_register, (*operands, *initial)))
        # With `&`, no result shares its register with an operand that a later instruction of the text still reads.
        constraints = [("=" if initial else "=&") + _CONSTRAINTS[str(type)] for type in outputs]
        constraints += [_CONSTRAINTS[str(value.type)] for value in inputs[: len(operands)]]
        constraints += [*map(str, range(len(initial))), *["~{memory}"] * (effects == "memory")]
        returned = VOID if not outputs else outputs[0] if len(outputs) == 1 else ir.LiteralStructType(outputs)
        signature = ir.FunctionType(returned, [value.type for value in inputs])
        escaped = "".join(c if c.isprintable() and c not in '"\\' else f"\\{ord(c):02X}" for c in text)
        code = ir.InlineAsm(signature, escaped, ",".join(constraints), side_effect=not pure)
        call = self.builder.call(code, inputs, attrs=("nounwind", *["readnone"] * pure, *["convergent"] * convergent))
        values = [call] if len(outputs) == 1 else [self.builder.extract_value(call, i) for i in range(len(outputs))]
        return [self.builder.trunc(v, I8) if type == I8 else v for v, type in zip(values, results, strict=True)]

    def _in_register(self, value: ir.Value) -> ir.Value:
        if isinstance(value.type, ir.PointerType):
            return self.builder.ptrtoint(value, I32 if value.type in (SHARED_POINTER, CLUSTER_POINTER) else I64)
        return self.builder.zext(value, I16) if value.type == I8 else value

    def either(
        self, condition: ir.Value, if_true: Callable[[], list[ir.Value]], if_false: Callable[[], list[ir.Value]]
    ) -> list[ir.Value]:
        """Runs one of two pieces of code in each thread, and gives the values of the one that ran."""
        branches, after, ends = (self.block("either"), self.block("or")), self.block("endeither"), []
        self.builder.cbranch(condition, *branches)
        for block, emit in zip(branches, (if_true, if_false), strict=True):
            self.builder.position_at_end(block)
            ends.append((emit(), self.builder.block))
            self.builder.branch(after)
        self.builder.position_at_end(after)
        joined = [self.builder.phi(value.type) for value in ends[0][0]]
        for values, block in ends:
            for phi, value in zip(joined, values, strict=True):
                phi.add_incoming(value, block)
        return joined

    def block(self, name: str) -> ir.Block:
        return self._function.append_basic_block(name)

    @contextlib.contextmanager
    def when(self, condition: ir.Value | None) -> Iterator[None]:
        """Code for the threads in which `condition` holds. None means all of them."""
        if condition is None:
            yield
            return
        inside, after = self.block("when"), self.block("endwhen")
        self.builder.cbranch(condition, inside, after)
        self.builder.position_at_end(inside)
        yield
        self.builder.branch(after)
        self.builder.position_at_end(after)

    def exit_if(self, condition: ir.Value) -> None:
        leave, stay = self.block("exit"), self.block("stay")
        self.builder.cbranch(condition, leave, stay)
        self.builder.position_at_end(leave)
        self.builder.ret_void()
        self.builder.position_at_end(stay)

    def keep_rolled(self, back_edge: ir.Instruction) -> None:
        """Python loops unroll, so a device loop is one that its author wants kept."""
        back_edge.set_metadata("llvm.loop", self._no_unroll)


class _LineTable:
    """Debug metadata that gives `.file` and `.loc` directives and nothing else, at full optimisation."""

    def __init__(self, module: ir.Module, function: ir.Function) -> None:
        self._module = module
        self._nodes: dict[Location, ir.DIValue] = {}
        file = self._file("<kernel>")
        fields = {"language": ir.DIToken("DW_LANG_Python"), "emissionKind": ir.DIToken("DebugDirectivesOnly")}
        unit = module.add_debug_info("DICompileUnit", {"file": file, "isOptimized": True, **fields}, is_distinct=True)
        signature = module.add_debug_info("DISubroutineType", {"types": module.add_metadata([None])})
        self._scope = module.add_debug_info(
            "DISubprogram", {"name": function.name, "file": file, "type": signature, "unit": unit}, is_distinct=True
        )
        function.set_metadata("dbg", self._scope)
        module.add_named_metadata("llvm.dbg.cu", unit)
        module.add_named_metadata("llvm.module.flags", [I32(2), "Debug Info Version", I32(3)])

    def node(self, location: Location) -> ir.DIValue:
        if location not in self._nodes:
            add = self._module.add_debug_info
            scope = add(
                "DILexicalBlockFile", {"scope": self._scope, "file": self._file(location.file), "discriminator": 0}
            )
            column = 0 if location.column is None or location.column >= 0xFFFF else location.column + 1
            self._nodes[location] = add("DILocation", {"line": location.line, "column": column, "scope": scope})
        return self._nodes[location]

    def _file(self, path: str) -> ir.DIValue:
        # ptxas reads no escaped quote or control character in a string.
        spelled = "".join(c if c.isprintable() and c != '"' else "?" for c in path)
        return self._module.add_debug_info("DIFile", {"filename": spelled, "directory": ""})
