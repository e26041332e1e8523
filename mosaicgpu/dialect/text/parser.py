"""Reads the dialect's text form. Each op is checked as it is read, as it would be while tracing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mosaicgpu.dialect import ops  # noqa: F401  Importing them fills the table of kinds.
from mosaicgpu.dialect.batch import Batch
from mosaicgpu.dialect.builder import check_visible, make_op
from mosaicgpu.dialect.ir import OP_KINDS, Kernel, Launch, OpKind, Region, Scope, Value
from mosaicgpu.dialect.limits import Size, check_launch
from mosaicgpu.dialect.text.attributes import Attributes, brief, call_with, check_arguments, conforms, declared
from mosaicgpu.dialect.text.printer import TEXT_VERSION
from mosaicgpu.dialect.text.tokens import Line, numbered_lines
from mosaicgpu.dialect.types import RefType, Type, argument_type
from mosaicgpu.errors import KernelError, Location
from mosaicgpu.static import static_ints
from mosaicgpu.targets import target_named

_VALUE = r"%[\w.]+"


def parse(text: str, file: str = "<text>") -> Kernel:
    """An op that states no location gets that of its own line. An error names a line of the text."""
    return _Parser(text, file).kernel()


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self._values: dict[str, Value] = {}
        self._aliases: dict[str, Any] = {}
        self._size = Size()
        self._line, self._blamed = Line(""), Location(file, 1)
        lines = list(numbered_lines(text, file))
        self._definitions = [line for line in lines if line[0].startswith("#")]
        self._lines = (line for line in lines if not line[0].startswith("#"))

    def kernel(self) -> Kernel:
        try:
            return self._kernel()
        except KernelError as error:
            error.location = self._blamed
            raise

    def _kernel(self) -> Kernel:
        for definition in self._definitions:  # Those of locations follow their uses.
            self._define_alias(self._start(*definition))
        kernel = self._header(self._advance())
        self._body(kernel.body)
        if kernel.body.yields:
            raise KernelError("A kernel yields nothing.")
        kernel.location = self._location(kernel.location)
        if (extra := next(self._lines, None)) is not None:
            self._start(*extra).fail("the end of the text")
        return kernel

    def _start(self, text: str, location: Location) -> Line:
        self._blamed = location
        self._line = Line(text)
        return self._line

    @property
    def _read(self) -> Attributes:
        return Attributes(self._line, self._aliases)

    def _advance(self) -> Line:
        following = next(self._lines, None)
        if following is None:
            raise KernelError("The text ends before its kernel does.")
        return self._start(*following)

    def _define_alias(self, line: Line) -> None:
        name = line.take("the name of an alias", r"#\w+")
        line.expect("=")
        if name in self._aliases or not (line.next == "loc" or line.next.startswith("#mg.")):
            raise KernelError(
                f"{name[:40]} must be defined once, as a location or an attribute that starts with `#mg.`."
            )
        self._aliases[name] = self._read.attribute()
        line.end()

    def _header(self, line: Line) -> Kernel:
        line.expect("mg.kernel", "@")
        name, arguments, attributes = line.string(), line.bracketed("()", self._argument), self._read.dictionary()
        if (version := attributes.get("version")) != TEXT_VERSION:
            raise KernelError(
                f"This text has version {brief(version)}, and this release of mosaicgpu reads version {TEXT_VERSION}.",
                hint="upgrade mosaicgpu, or print the kernel again with this release.",
            )
        body = Region(Scope(call_with(_launch, "mg.kernel", attributes)))
        if (
            not len(arguments)
            == len(attributes["names"])
            == len(set(attributes["buffers"]))
            == len(attributes["buffers"])
        ):
            raise KernelError("`names` and `buffers` need one entry for each argument, and no buffer may come twice.")
        for (_, type), known_as in zip(arguments, attributes["names"], strict=True):
            if not isinstance(type, RefType) or type != argument_type(type.shape, type.dtype, type.writable):
                raise KernelError(f"The argument `{known_as:.40}` must be a ref to a row-major array in global memory.")
            body.add_argument(type, self._blamed, known_as)
        self._bind(arguments, body.arguments, "mg.kernel takes")
        line.expect("{")
        line.end()
        batch = Batch(attributes.get("batch", ()), attributes.get("batch_axes", ()))
        return Kernel(name, body, attributes["buffers"], self._blamed, batch)

    def _argument(self) -> tuple[str, Type | None]:
        return self._line.take("a value", _VALUE), self._read.type() if self._line.skip(":") else None

    def _bind(self, stated: Sequence[tuple[str, Type | None]], values: Sequence[Value], subject: str) -> None:
        if len(stated) != len(values):
            raise KernelError(f"{subject} {len(values)} values, but {len(stated)} are named.")
        for (name, type), value in zip(stated, values, strict=True):
            if type is not None and type != value.type:
                difference = "with another layout" if str(type) == str(value.type) else f"not {type}"
                raise KernelError(f"{subject} {name[:40]} as {value.type}, {difference}.")
            if self._values.setdefault(name, value) is not value:
                raise KernelError(f"{name[:40]} is defined twice.")

    def _uses(self, region: Region) -> list[Value]:
        def use() -> Value:
            name = self._line.take("a value", _VALUE)
            if name not in self._values:
                raise KernelError(f"{name[:40]} is not defined.")
            check_visible(self._values[name], region)
            return self._values[name]

        return self._line.separated(use) if self._line.next.startswith("%") else []

    def _body(self, region: Region, *, takes_arguments: bool = False) -> None:
        """Reads up to the region's closing brace, and takes that."""
        line = self._advance()
        if takes_arguments:
            line.take("`^bb0` with the region's arguments", r"\^\w+")
            self._bind(line.bracketed("()", self._argument), region.arguments, "This region takes")
            line.expect(":")
            line.end()
            line = self._advance()
        while line.next not in ("}", "mg.yield"):
            self._op(region)
            line = self._advance()
        if line.skip("mg.yield"):
            region.yields = self._uses(region)
            line.end()
            self._advance()
        self._line.expect("}")

    def _op(self, parent: Region) -> None:
        line, start = self._line, self._blamed
        names = line.separated(lambda: line.take("a value", _VALUE)) if line.next.startswith("%") else []
        line.expect(*["="] * bool(names))
        if (kind := OP_KINDS.get(line.next)) is None:
            line.fail("the name of an op")
        line.expect(kind.name)
        operands = self._uses(parent)
        attributes = self._read.dictionary() if line.next == "{" else {}
        if "regions" in attributes:
            raise KernelError("Regions are not attributes.")
        check_arguments(
            kind.check, kind.name, [None, *operands], attributes | ({"regions": ()} if kind.open_region else {})
        )
        regions = self._regions(parent, kind, operands, attributes)
        types = self._line.separated(self._read.type) if self._line.skip(":") else [None] * len(names)
        location = self._location(start)
        self._blamed = start
        if len(types) != len(names):
            raise KernelError(f"There are {len(names)} results and {len(types)} types.")
        if regions and not conforms(regions, declared(kind.check, "regions")):
            raise KernelError(f"{kind.name} cannot have {len(regions)} regions.")
        op = make_op(parent, kind, operands, attributes, regions, location)
        self._size.add(op)
        self._bind(list(zip(names, types, strict=True)), op.results, f"{kind.name} gives")
        parent.ops.append(op)

    def _regions(
        self, parent: Region, kind: OpKind, operands: Sequence[Value], attributes: dict[str, Any]
    ) -> tuple[Region, ...]:
        if kind.open_region is None:
            return ()
        regions: list[Region] = []
        self._line.expect("(")
        while not regions or self._line.skip(","):
            self._line.expect("{")
            self._line.end()
            regions.append(kind.open_region(parent, len(regions), self._blamed, *operands, **attributes))
            self._body(regions[-1], takes_arguments=bool(regions[-1].arguments))
        self._line.expect(")")
        return tuple(regions)

    def _location(self, otherwise: Location | None) -> Location | None:
        """Reads the end of a line, which may state where its op came from."""
        location = self._read.of_kind(Location, "a location") if self._line.next == "loc" else otherwise
        self._line.end()
        return location


def _launch(
    *,
    version: int,
    arch: str,
    grid: tuple[int, int, int],
    cluster: tuple[int, int, int],
    warps: int,
    names: tuple[str, ...],
    buffers: tuple[int, ...],
    batch: tuple[int, ...] = (),
    batch_axes: tuple[tuple[int, ...], ...] = (),
) -> Launch:
    if len(batch_axes) != len(buffers) * bool(batch):
        raise KernelError("A `batch` comes with `batch_axes`, which have one entry for each argument.")
    static_ints((*grid, *cluster, warps), "`grid`, `cluster` and `warps`", 1)
    static_ints(buffers, "`buffers`", 0)
    check_launch(launch := Launch(target_named(arch), grid, cluster, warps))
    return launch
