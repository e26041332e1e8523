"""PTX text to a `Module`. Instructions, which are most of it, take one match each; directives are read by token."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache

from mosaicgpu.errors import Location
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.text import directives
from mosaicgpu.sim.text.declarations import (
    SPACES,
    Element,
    check_fits,
    claim,
    declare_register,
    read_element,
    read_variable,
    skip_attributes,
)
from mosaicgpu.sim.text.operands import parse_operands, with_components
from mosaicgpu.sim.text.syntax import Module, Origin, RegisterType, Scope, Statement, Variable
from mosaicgpu.sim.text.tokens import NAME, Cursor, origin_at, without_comments

MAX_SCOPE_DEPTH = 128
MAX_BRANCH_TARGETS = 4096
MAX_VARIABLES = 1 << 14  # Each global one takes a window of the address space.

_BODY_ITEM = re.compile(
    r"""\s*+(?:
      \.loc \s++(?P<file>NUMBER) \s++(?P<line>NUMBER) \s++NUMBER
      (?: \s*+,\s*+function_name\s++NAME(?:\s*+\+\s*+NUMBER)? \s*+,\s*+inlined_at(?:\s++NUMBER){3} )? (?![\w$.,])
    | (?P<label>NAME) \s*+:(?!:)
    | (?P<instruction>
        (?: @\s*+(?P<negated>!\s*+)?(?P<guard>NAME)\s++ )?
        (?P<opcode>[a-z][\w.:]{0,200}+) (?P<spaced>(?:[ \t]++\.[a-z][\w.:]{0,100}+){1,10}+)? (?![\w.:])
        (?P<operands>[^;]*+)
      );
    )""".replace("NAME", NAME).replace("NUMBER", r"\d{1,9}+"),
    re.X,
)
_PROTOTYPE = re.compile(r"[\w\s.,()\[\]$%]*+;")
_LINKAGES = (".visible", ".weak", ".extern", ".common")
_location = lru_cache(maxsize=4096)(Location)


def parse(ptx: str) -> Module:
    parser = _Parser(without_comments(ptx))
    try:
        return parser.module_to_end()
    except Fault as fault:
        raise parser.cursor.origin().refusal(fault.message) from None


class _Parser:
    def __init__(self, text: str) -> None:
        self.cursor = Cursor(text)
        self.module = Module()
        self.files = directives.file_names(text)
        self.outermost = Scope()
        self.variables: dict[str, Variable] = {}  # Those that the entry can see, by a name that no other has.
        self.used_bytes: Counter[str] = Counter()
        self.defined_functions: set[str] = set()
        self.in_entry = False
        self.has_vectors = False
        self.counted, self.line = 0, 1  # A position, and the line that it is on.

    def module_to_end(self) -> Module:
        cursor, module = self.cursor, self.module
        directives.read_header(cursor, module)
        file_numbers = set()
        while cursor.peek():
            if cursor.accept(".file"):
                if (number := directives.read_file_number(cursor)) in file_numbers:
                    raise Fault(f".file {number} is defined twice")
                file_numbers.add(number)
            elif cursor.accept(".section"):
                directives.skip_section(cursor)
            elif cursor.accept(".pragma"):
                directives.skip_pragma(cursor)
            elif cursor.accept(".alias"):
                cursor.separated(cursor.name)
                cursor.expect(";")
            else:
                self._definition()
        if not module.name:
            raise Fault("the PTX has no .entry")
        module.variables = [variable for variable in self.variables.values() if variable.space != "param"]
        self._refuse_own_calls()
        return module

    def _definition(self) -> None:
        cursor = self.cursor
        external = cursor.accept(*_LINKAGES) == ".extern"
        if cursor.accept(".entry"):
            self._entry()
        elif cursor.accept(".func"):
            self._function(external)
        elif cursor.peek() in (".global", ".const", ".shared", ".align"):
            self._declaration(self.outermost, external)
        else:
            raise Fault(f"'{cursor.take()}' cannot stand outside the body of an entry or a function")

    def _refuse_own_calls(self) -> None:
        for statement in self.module.statements if self.defined_functions else ():
            if statement.opcode.startswith("call") and not self.defined_functions.isdisjoint(statement.operands):
                raise statement.origin.refusal("the simulator does not run .func; functions must be inlined")

    # Entries and functions

    def _entry(self) -> None:
        cursor, module = self.cursor, self.module
        name, scope = self._function_name(), Scope(self.outermost)
        if module.name:
            raise Fault("the simulator runs PTX that has one .entry, and this is a second")
        self.in_entry = True
        module.parameters = self._parameters(scope)
        module.directives = directives.read_entry_directives(cursor)
        if cursor.expect("{", ";") == "{":
            module.name, module.statements = name, self._body(name, scope)
        else:  # A declaration, which the definition repeats.
            self.used_bytes["param"] = 0
        self.in_entry = False

    def _function(self, external: bool) -> None:
        """A body is read for its syntax alone, since nothing may call it."""
        cursor, scope = self.cursor, Scope(self.outermost)
        skip_attributes(cursor)
        self._parameters(scope)
        name = self._function_name()
        self._parameters(scope)
        while directive := cursor.accept(".noreturn", ".abi_preserve", ".abi_preserve_control"):
            if directive != ".noreturn":
                cursor.number()
        if external:
            cursor.expect(";")
            self.module.external_functions.add(name)
        elif cursor.expect("{", ";") == "{":
            self.defined_functions.add(name)
            self._body(name, scope)

    def _function_name(self) -> str:
        name = self.cursor.name()
        if name not in self.outermost.functions or name in self.defined_functions:
            self.outermost.functions.add(claim(name, self.outermost))
        return name

    def _parameters(self, scope: Scope) -> list[Variable]:
        cursor, parameters = self.cursor, []

        def parameter() -> None:
            element = read_element(cursor)
            if element.space == "param":
                parameters.append(self._declare(read_variable(cursor, element, scope), scope))
            elif element.space == "reg" and not self.in_entry:
                declare_register(cursor, element, scope)
            else:
                raise Fault(f"a parameter cannot be in .{element.space}")

        if cursor.accept("(") and not cursor.accept(")"):
            cursor.separated(parameter)
            cursor.expect(")")
        return parameters

    # Bodies

    def _body(self, name: str, outer: Scope) -> list[Statement]:
        """Reads from after an opening brace to the one that closes it."""
        cursor, text = self.cursor, self.cursor.text
        statements: list[Statement] = []
        tables: list[tuple[Scope, list[tuple[str, int]]]] = []
        scope, depth, location = outer, 1, None
        lineless: int | None = None  # The first statement of a straight line that `.loc` has given line 0.
        while True:
            while item := _BODY_ITEM.match(text, cursor.position):
                cursor.position = item.end()
                if (kind := item.lastgroup) == "instruction":
                    statements.append(self._instruction(item, scope, location))
                    if lineless is not None and statements[-1].opcode.startswith(("bra", "brx", "ret", "exit")):
                        lineless = len(statements)
                elif kind == "line":
                    if (line := int(item["line"])) and (file := self.files.get(int(item["file"]))) is not None:
                        location = _location(file, line)
                        # A compiler has moved those to where they are used, so the next line is the nearest.
                        for statement in statements[lineless:] if lineless is not None else ():
                            statement.origin.location = location
                        lineless = None
                    elif lineless is None:
                        lineless = len(statements)
                elif cursor.accept(".branchtargets"):
                    tables.append((scope, self._branch_table(claim(item["label"], scope), scope)))
                elif cursor.accept(".callprototype", ".calltargets"):
                    cursor.match(_PROTOTYPE, "a list that ends with ';'")
                else:
                    scope.labels[claim(item["label"], scope)] = len(statements)
            if cursor.accept("{"):
                scope, depth = Scope(scope), depth + 1
                if depth > MAX_SCOPE_DEPTH:
                    raise Fault(f"braces are nested more than {MAX_SCOPE_DEPTH} deep")
            elif not cursor.accept("}"):
                self._body_directive(name, scope)
            elif scope is not outer and scope.parent is not None:
                scope, depth = scope.parent, depth - 1
            else:
                break
        for scope, targets in tables:
            for label, position in targets:
                if not any(label in visible.labels for visible in scope.outwards()):
                    raise origin_at(text, position).refusal(f"the label {label} is not defined")
        end = Origin(self._line_of(cursor.position), "}", location)
        return [*statements, Statement("ret", (), None, outer, end)]  # Running off the end of the body returns.

    def _line_of(self, position: int) -> int:
        self.line += self.cursor.text.count("\n", self.counted, position)
        self.counted = position
        return self.line

    def _instruction(self, item: re.Match[str], scope: Scope, location: Location | None) -> Statement:
        text, negated, guard, opcode, spaced, rest = item.groups()[3:]
        origin = Origin(self._line_of(item.start("instruction")), text, location)
        if spaced:
            opcode += "".join(spaced.split())
        try:
            operands = parse_operands(rest, call=opcode.startswith("call"))
        except Fault as fault:
            hint = "; is a semicolon missing?" if "\n" in text else ""
            raise origin.refusal(fault.message + hint) from None
        if self.has_vectors:
            operands = [with_components(operand, scope) for operand in operands]
        return Statement(opcode, operands, f"!{guard}" if negated else guard, scope, origin)

    def _branch_table(self, name: str, scope: Scope) -> list[tuple[str, int]]:
        """The labels, each with a position on its line."""
        cursor = self.cursor
        targets = cursor.separated(lambda: (cursor.name(), cursor.position))
        if len(targets) > MAX_BRANCH_TARGETS:
            raise Fault(f"a list has at most {MAX_BRANCH_TARGETS} .branchtargets")
        cursor.expect(";")
        scope.branch_tables[name] = [label for label, _ in targets]
        return targets

    def _body_directive(self, function: str, scope: Scope) -> None:
        cursor = self.cursor
        if cursor.peek() in (*SPACES, ".align"):
            self._declaration(scope, external=False)
        elif cursor.accept(".pragma"):
            directives.skip_pragma(cursor)
        elif not (token := cursor.take()):
            raise Fault(f"the PTX ends before the brace that closes {function}")
        elif token == ".loc":
            raise Fault(".loc takes a file, a line and a column, and perhaps a function_name and an inlined_at")
        elif token.startswith("."):
            raise Fault(f"{token} cannot stand in the body of {function}, which no brace has closed yet")
        else:
            raise Fault("this is not a label, nor an instruction that ends with a semicolon")

    # Declarations

    def _declaration(self, scope: Scope, external: bool) -> None:
        element = read_element(self.cursor)
        if scope is self.outermost and element.space in ("reg", "param", "local"):
            raise Fault(f".{element.space} cannot stand outside the body of an entry or a function")
        self.cursor.separated(lambda: self._declarator(element, scope, external))
        self.cursor.expect(";")

    def _declarator(self, element: Element, scope: Scope, external: bool) -> None:
        if element.space == "reg":
            self.has_vectors |= element.length > 1
            declare_register(self.cursor, element, scope)
            return
        variable = read_variable(self.cursor, element, scope, external=external)
        if element.space != "param" or not self.in_entry:
            self._declare(variable, scope)
        elif variable.size in (1, 2, 4, 8):
            scope.registers[claim(variable.name, scope)] = RegisterType(8 * variable.size, "b")
            scope.call_parameters.add(variable.name)
        else:
            raise Fault("a call's .param must have 1, 2, 4 or 8 bytes")

    def _declare(self, variable: Variable, scope: Scope) -> Variable:
        """Makes a variable visible in its scope, and gives it room if the entry can see it."""
        name, space = variable.name, variable.space
        earlier = scope.variables.get(name)
        if earlier is None or earlier.space != space or not (earlier.external or variable.external):
            claim(name, scope)
        elif variable.external:
            return earlier
        if self.in_entry or scope is self.outermost:
            if not variable.size and not variable.external:
                raise Fault(f"the array {name} needs a size")
            padding = -self.used_bytes[space] % variable.alignment
            self.used_bytes[space] += padding + (0 if variable.external and space == "shared" else variable.size)
            check_fits(space, self.used_bytes[space])
            if len(self.variables) == MAX_VARIABLES:
                raise Fault(f"a module has at most {MAX_VARIABLES} variables and parameters")
            if earlier is None and name in self.variables:
                variable = replace(variable, name=f"{name}#{len(self.variables)}")
            self.variables[variable.name] = variable
        scope.variables[name] = variable
        return variable
