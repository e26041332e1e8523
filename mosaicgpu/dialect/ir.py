"""Values, ops, regions and kernels, and the table of op kinds."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from mosaicgpu.dialect.batch import Batch
from mosaicgpu.dialect.splitting import UNSTATED, Dimension, Duty, Splitting
from mosaicgpu.dialect.types import ArrayType, RefType, Type
from mosaicgpu.errors import KernelError, Location
from mosaicgpu.targets import Target

if TYPE_CHECKING:
    from mosaicgpu.dialect.affine import Affine
    from mosaicgpu.dialect.effects import Effect
    from mosaicgpu.dialect.windows import Window

T = TypeVar("T")


@dataclass(frozen=True)
class Launch:
    """The blocks that run a kernel, and the architecture that they run on."""

    target: Target
    grid: tuple[int, int, int]
    cluster: tuple[int, int, int]
    warps: int


@dataclass(frozen=True)
class Role:
    """With several `groups`, its body speaks of a whole tile, until the partition pass makes a role of each part."""

    name: str
    warps: int
    copies: int = 1
    registers: int | None = None
    groups: int = 1

    @property
    def seats(self) -> int:
        """How many times its warps are needed."""
        return self.copies * self.groups

    def name_of(self, copy: int) -> str:
        return self.name + f"[{copy}]" * (self.copies > 1)


@dataclass(frozen=True)
class Scope:
    """Who runs a region. Its group is the whole block, or one copy of a role; control flow is uniform in a group."""

    launch: Launch
    role: Role | None = None
    depth: int = 0  # Loops and conditions around the region.
    certain: bool = True  # Whether it runs for every value of the indices that it can see.

    @property
    def warps(self) -> int:
        return self.launch.warps if self.role is None else self.role.warps

    @property
    def copies(self) -> int:
        return 1 if self.role is None else self.role.copies

    @property
    def awaits_split(self) -> bool:
        """If so, the limits that a split relieves are left to the ops that the partition pass makes."""
        return self.role is not None and self.role.groups > 1


@dataclass(eq=False)
class Value:
    """An SSA value: a result of `op`, or else an argument of `region`."""

    type: Type
    region: Region = field(repr=False)
    location: Location | None = None
    op: Op | None = field(default=None, repr=False)
    name: str | None = None
    affine: Affine | None = field(default=None, repr=False)  # Read through `affine_of`.
    window: Window | None = field(default=None, repr=False)  # Read through `window_of`.
    views: dict[object, Value] | None = field(default=None, repr=False)  # Of a buffer: the roots that lie within it.

    def type_as(self, kind: builtins.type[T]) -> T:
        if not isinstance(self.type, kind):
            expected = kind.__name__.removesuffix("Type").lower()
            raise KernelError(f"Expected a value of the kind '{expected}', but got one of type {self.type}.")
        return self.type

    @property
    def array(self) -> ArrayType:
        return self.type_as(ArrayType)

    @property
    def ref(self) -> RefType:
        return self.type_as(RefType)


@dataclass(eq=False)
class Region:
    """A list of ops, which can use the values of the regions around it, and hands `yields` back to its owner."""

    scope: Scope
    parent: Region | None = field(default=None, repr=False)
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)

    def add_argument(self, type: Type, location: Location | None, name: str | None = None) -> Value:
        self.arguments.append(Value(type, self, location, name=name))
        return self.arguments[-1]

    def is_inside(self, other: Region) -> bool:
        region: Region | None = self
        while region is not None and region is not other:
            region = region.parent
        return region is other

    def walk(self) -> Iterator[Op]:
        """Every op inside, in program order."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(eq=False)
class Op:
    kind: OpKind
    operands: tuple[Value, ...]
    attributes: Mapping[str, Any]
    regions: tuple[Region, ...]
    parent: Region = field(repr=False)
    location: Location | None
    results: tuple[Value, ...] = ()

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute] if attribute in self.attributes else self.kind.defaults[attribute]

    @property
    def pure(self) -> bool:
        """Whether it can be dropped when its results are unused. An author's own op says so in an attribute."""
        return self.kind.pure and self.attributes.get("pure", True)

    @property
    def keeps_registers(self) -> bool:
        """Whether its results may be in the very registers of its operands."""
        keeps = self.kind.keeps_registers
        return keeps(self) if callable(keeps) else keeps

    @property
    def scope(self) -> Scope:
        return self.parent.scope

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def walk_inside(self) -> Iterator[Op]:
        return (op for region in self.regions for op in region.walk())

    def effects(self) -> list[Effect]:
        return [] if self.kind.list_effects is None else list(self.kind.list_effects(self))


@dataclass(eq=False)
class Kernel:
    """The body's arguments are refs to global memory. `buffers` gives each one's place among operands and results."""

    name: str
    body: Region
    buffers: tuple[int, ...]
    location: Location | None
    batch: Batch = field(default_factory=Batch)

    @property
    def launch(self) -> Launch:
        return self.body.scope.launch


@dataclass(eq=False)
class OpKind:
    """All that the dialect knows of one op.

    `check(scope, *operands, **attributes)` refuses illegal uses and gives the result types. An op with regions gets
    them as `regions=`. An attribute that has its default is left out of the op, and of its text.
    """

    name: str
    check: Callable[..., Type | Iterable[Type] | None]
    pure: bool
    feature: str | None  # What the target must have.
    keeps_registers: bool | Callable[[Op], bool]
    list_effects: Callable[[Op], Iterable[Effect]] | None = None
    record_facts: Callable[[Op], None] = lambda op: None
    open_region: Callable[..., Region] | None = None
    splitting: Splitting = UNSTATED

    @property
    def defaults(self) -> Mapping[str, Any]:
        return self.check.__kwdefaults__ or {}

    def regions(self, function: Callable[..., Region]) -> None:
        """Decorates `function(parent, position, location, *operands, **attributes)`, which starts one of the op's
        regions: its scope, and the arguments that it has."""
        self.open_region = function

    def effects(self, function: Callable[[Op], Iterable[Effect]]) -> None:
        """Decorates the function that says how the op touches memory and synchronises. An op that is not pure, or
        that loads, must have one, even if it gives nothing."""
        self.list_effects = function

    def facts(self, function: Callable[[Op], None]) -> None:
        """Decorates the function that notes on a new op's results what is known of them before the kernel runs."""
        self.record_facts = function

    def splits(
        self,
        dimensions: Callable[[Op], Iterable[Dimension]] = lambda op: (),
        *,
        duty: Duty | None = None,
        obstacle: str = "needs all of that axis at once",
        never_whole: Callable[[Op], str | None] = lambda op: None,
    ) -> None:
        """Says along which dimensions the op falls into parts, and who runs it if it is whole. It can decorate the
        function that gives them. An op that never says is refused in a role with groups."""
        assert duty or self.pure, f"{self.name} is not pure, so it must say whether one group or each runs it"
        self.splitting = Splitting(dimensions, duty or Duty.EACH, obstacle, never_whole)

    def __repr__(self) -> str:
        return self.name


OP_KINDS: dict[str, OpKind] = {}


def define(
    name: str, *, pure: bool = False, feature: str | None = None, keeps_registers: bool | Callable[[Op], bool] = False
) -> Callable[[Callable[..., Any]], OpKind]:
    """Decorates an op's check, and gives its kind."""

    def register(check: Callable[..., Any]) -> OpKind:
        if name in OP_KINDS:
            raise KernelError(f"An op called {name} exists already.")
        OP_KINDS[name] = OpKind(name, check, pure, feature, keeps_registers)
        return OP_KINDS[name]

    return register
