"""PTX text to a `Module`."""

from __future__ import annotations

import codecs
import math
import os
import re
import struct
from functools import lru_cache

from mosaicgpu.errors import Location, SimulationError
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import TYPE_BITS
from mosaicgpu.sim.syntax import Address, CallList, Module, Operand, Origin, Scope, Statement, Variable

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(rf"{_STRING}|^[ \t]*//[ \t]*(sim\.check\b[^\n]*)|//[^\n]*|/\*.*?\*/", re.M | re.S)
_FILE = re.compile(rf"^[ \t]*\.file\s+(\d+)((?:[ \t]+{_STRING})+)", re.M)
_TARGET = re.compile(r"\.target\s+sm_(\d+)")
_ITEM = re.compile(
    r"""\s*(?:
      (?P<open>\{) | (?P<close>\})
    | (?P<loc>\.loc\s+\d+\s+\d+[^\n]*)
    | (?P<skipped>\.(?:version|target|file)\b[^\n]* | \.address_size\s+64 | \.section\b[^{]*\{[^}]*\} | \.pragma[^;]*;)
    | (?P<entry>(?:\.(?:visible|weak)\s+)?\.entry\b[^{]*)
    | (?P<table>NAME\s*:\s*\.branchtargets[^;]*);
    | (?P<label>NAME)\s*:(?!:)
    | (?P<declaration>\.[^;]*);
    | (?P<instruction>[^;]*);
    | (?P<unfinished>\S[^\n]*)
    )""".replace("NAME", _NAME),
    re.X,
)
_ENTRY = re.compile(rf".*?\.entry\s+({_NAME})\s*(?:\(([^)]*)\))?(.*)", re.S)
_ENTRY_DIRECTIVES = frozenset(
    ("maxntid", "reqntid", "minnctapersm", "maxnreg", "explicitcluster", "reqnctapercluster", "maxclusterrank")
)
_EXTERNAL_FUNCTION = re.compile(rf"\.extern\s+\.func\s*(?:\([^)]*\)\s*)?({_NAME})\s*(?:\([^)]*\)\s*)?(?:\.noreturn)?")
_VARIABLE = re.compile(rf"((?:\.[\w:]+\s*(?:\d+\s+)?)+?)\s*({_NAME})\s*((?:\[\s*\d*\s*\]\s*)*)(?:=(.*))?", re.S)
_INSTRUCTION = re.compile(rf"(?:@\s*(!?{_NAME})\s+)?([a-z][\w.:]*)(.*)", re.S)
_MISSING_COMMA = re.compile(r"[\w$]\s+[\w$%]")
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\[\]{}()]+")
_ADDRESS = re.compile(r"\[([\w$%]+)(?:\+?(-?\w+))?(?:,\{([^}]*)\})?\]")
_INTEGER = re.compile(r"([-+]?)(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?")
_DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_NUMBER = re.compile(r"\d+")
_location = lru_cache(maxsize=4096)(Location)


def parse(ptx: str) -> Module:
    return _Parser(ptx).parse()


@lru_cache(maxsize=4096)
def integer_literal(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    if match is None:
        return None
    sign, digits = match.groups()
    return int(sign + digits, 8 if digits[0] == "0" and digits.isdigit() else 0)


@lru_cache(maxsize=4096)
def literal_bits(text: str, ptx_type: str) -> int | None:
    """The bits that a literal stands for in an operand of this type, or None if the text is no literal."""
    value: float | None = integer_literal(text)
    if value is not None and ptx_type not in ("f32", "f64"):
        return int(value)
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", text):
        raw = bytes.fromhex(text[2:])
        if 8 * len(raw) == TYPE_BITS[ptx_type]:
            return int.from_bytes(raw)
        (value,) = struct.unpack(">f" if len(raw) == 4 else ">d", raw)
    elif _DECIMAL.fullmatch(text):
        value = float(text)
    if value is None:
        return None
    if ptx_type not in ("f32", "f64", "b32", "b64"):
        raise Fault(f"the floating-point literal {text} cannot be a .{ptx_type} operand")
    return int.from_bytes(struct.pack(">f" if TYPE_BITS[ptx_type] == 32 else ">d", value))


class _Parser:
    def __init__(self, ptx: str) -> None:
        self.text = _COMMENT.sub(_without_comment, ptx)
        self.files = {int(number): _file_name(strings) for number, strings in _FILE.findall(self.text)}
        self.module = Module()
        if target := _TARGET.search(self.text):
            self.module.architecture = int(target[1])
        self.scope: Scope | None = None
        self.location: Location | None = None

    def parse(self) -> Module:
        position, counted, line = 0, 0, 1
        while match := _ITEM.match(self.text, position):
            kind = str(match.lastgroup)
            text, start = match[kind], match.start(kind)
            line += self.text.count("\n", counted, start)
            position, counted = match.end(), start
            origin = Origin(line, text, self.location)
            try:
                self._item(kind, text.strip(), origin)
            except Fault as fault:
                raise origin.refusal(fault.message) from None
        if not self.module.name:
            raise SimulationError("the PTX has no .entry")
        if self.scope is not None or not self.module.statements:
            raise SimulationError(f"the PTX ends at line {line}, before the end of {self.module.name}")
        return self.module

    def _item(self, kind: str, text: str, origin: Origin) -> None:
        if kind == "skipped":
            return
        if kind == "loc":
            file, line = map(int, _NUMBER.findall(text)[:2])
            if line and file in self.files:
                self.location = _location(self.files[file], line)
        elif kind == "entry":
            self._entry(text)
        elif kind == "declaration":
            self._declaration(text)
        elif kind == "unfinished":
            raise Fault("a statement has no closing semicolon")
        elif kind == "open" and self.module.name and (self.scope is not None or not self.module.statements):
            self.scope = Scope(self.scope)
        elif self.scope is None:
            raise Fault("this stands outside the entry's body")
        else:
            self._body_item(kind, text, self.scope, origin)

    def _body_item(self, kind: str, text: str, scope: Scope, origin: Origin) -> None:
        statements = self.module.statements
        if kind == "close":
            if scope.parent is None:  # Running off the end of the body returns.
                statements.append(Statement("ret", (), None, scope, origin))
            self.scope = scope.parent
        elif kind == "label":
            if text in scope.labels:
                raise Fault(f"the label {text} is defined twice")
            scope.labels[text] = len(statements)
        elif kind == "table":
            name, *labels = re.findall(_NAME, text.replace(".branchtargets", " "))
            scope.branch_tables[name] = labels
        elif match := _INSTRUCTION.fullmatch(text):
            statements.append(Statement(match[2], _operands(match[3]), match[1], scope, origin))
        else:
            raise Fault("this is not an instruction")

    def _entry(self, text: str) -> None:
        match = _ENTRY.fullmatch(text)
        if match is None:
            raise Fault("malformed .entry")
        if self.module.name:
            raise Fault("the simulator runs PTX that has one .entry, and this is a second")
        self.module.name = match[1]
        self.module.parameters = [_variable(part.strip()) for part in (match[2] or "").split(",") if part.strip()]
        for directive in filter(None, map(str.strip, match[3].split("."))):
            name, *values = directive.replace(",", " ").split() or [directive]
            counted = bool(values) != (name == "explicitcluster")
            if name not in _ENTRY_DIRECTIVES or not counted or not all(v.isdigit() and int(v) for v in values):
                raise Fault(f"unknown or malformed directive .{directive}")
            self.module.directives[name] = tuple(map(int, values))

    def _declaration(self, text: str) -> None:
        if function := _EXTERNAL_FUNCTION.fullmatch(text):
            self.module.external_functions.add(function[1])
            return
        if re.search(r"\.func\b", text):
            raise Fault("the simulator does not run .func; functions must be inlined into the entry")
        match = re.fullmatch(r"\.reg\s*\.(\w+)\s+(.*)", text, re.S)
        if match is None:
            self._declare_variable(_variable(text))
            return
        if self.scope is None or match[1] not in TYPE_BITS:
            raise Fault(f"cannot declare .{match[1]} registers here")
        for part in match[2].split(","):
            register = re.fullmatch(rf"\s*({_NAME})\s*(?:<(\d+)>)?\s*", part)
            if register is None:
                raise Fault("malformed register declaration")
            if register[2] is None:
                self.scope.registers[register[1]] = TYPE_BITS[match[1]]
            else:
                self.scope.register_ranges[register[1]] = (int(register[2]), TYPE_BITS[match[1]])

    def _declare_variable(self, variable: Variable) -> None:
        if variable.space != "param":
            self.module.variables.append(variable)
        elif self.scope is None or variable.size not in (1, 2, 4, 8):
            raise Fault("a call's .param must stand in the entry's body, and have 1, 2, 4 or 8 bytes")
        else:
            self.scope.registers[variable.name] = 8 * variable.size
            self.scope.call_parameters.add(variable.name)


def _without_comment(match: re.Match[str]) -> str:
    if match[1] is not None:
        return match[1] + ";"
    return match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n")


def _file_name(strings: str) -> str:
    """LLVM writes a name's bytes with C escapes, and may give the directory as a string of its own."""
    escaped = (string[1:-1].encode() for string in re.findall(_STRING, strings))
    return os.path.join(*(os.fsdecode(codecs.decode(raw, "unicode_escape").encode("latin-1")) for raw in escaped))


def _variable(text: str) -> Variable:
    match = _VARIABLE.fullmatch(text)
    words = re.findall(r"\.([\w:]+)", match[1]) if match else []
    spaces = [word for word in words if word in ("param", "shared", "local", "global", "const")]
    types = [word for word in words if word in TYPE_BITS and word != "pred"]
    others = set(words) - {*spaces, *types, "visible", "weak", "extern", "align", "ptr"}
    if match is None or not spaces or len(types) != 1 or others:
        raise Fault("unknown or malformed declaration")
    item_size = TYPE_BITS[types[0]] // 8
    initial = bytearray()
    for item in re.findall(r"[^\s,{}]+", match[4] or ""):
        bits = literal_bits(item, types[0])
        if bits is None:
            raise Fault(f"the initial value {item} is not a number")
        initial += (bits % (1 << 8 * item_size)).to_bytes(item_size, "little")
    count = math.prod(int(extent or 0) for extent in re.findall(r"\[\s*(\d*)\s*\]", match[3]))
    # After `.ptr`, `.align` speaks of what the parameter points to.
    stated = re.search(r"\.align\s+([1-9]\d*)", match[1].partition(".ptr")[0])
    alignment = int(stated[1]) if stated else item_size
    size = max(count * item_size, len(initial))
    return Variable(match[2], spaces[0], size, alignment, "extern" in words, bytes(initial))


def _operands(text: str) -> list[Operand]:
    compact = "".join(text.split())
    operands = _OPERAND.findall(compact)
    if ",".join(operands) != compact or _MISSING_COMMA.search(text):
        raise Fault("malformed operands")
    return [_bracketed(operand) if operand[0] in "[{(" else operand for operand in operands]


def _bracketed(text: str) -> Operand:
    if text[0] == "{":
        return tuple(text[1:-1].split(","))
    if text[0] == "(":
        return CallList(tuple(text[1:-1].split(",")) if text != "()" else ())
    match = _ADDRESS.fullmatch(text)
    offset = integer_literal(match[2] or "0") if match else None
    if match is None or offset is None:
        raise Fault(f"malformed address {text}")
    return Address(match[1], offset, tuple(match[3].split(",")) if match[3] else ())
