"""Builds a program step by step, and finds or makes operands that are legal for each op."""

import itertools
import random

import numpy as np

from tests.generated import draw, elements, reference
from tests.generated.compare import Bounded
from tests.generated.program import Block, Program, Step, Variable

OPS = {}  # For each kind of op: the function that adds one to a builder, and how often it is drawn.


def op(*kinds, weight=1.0):
    """Registers `function(builder, kind)`. The kinds share the weight."""

    def register(function):
        OPS.update(dict.fromkeys(kinds, (function, weight / len(kinds))))
        return function

    return register


class Builder:
    def __init__(self, seed, warps, wide):
        self.random, self.program = random.Random(seed), Program(warps, wide)
        self.warps, self.steps = warps, self.program.steps
        self.visible, self.refs = [], []  # The values that can be operands here, and the refs that are filled.
        self.depth = self.op_count = self.shared_bytes = 0
        self.used, self._numbers = set(), itertools.count()

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def allowed(self, types):
        return [dtype for dtype in types if self.program.wide or dtype not in elements.WIDE]

    def dtype(self, types=elements.ALL):
        types = self.allowed(types)
        return self.random.choices(types, [3 if t in elements.PLAIN_FLOATS + elements.WIDE else 1 for t in types])[0]

    # Steps.

    def add_op(self, kind=None):
        kind = kind or self.random.choices(list(OPS), [weight for _, weight in OPS.values()])[0]
        self.op_count += 1
        self.program.kinds.add(kind)
        OPS[kind][0](self, kind)

    def variable(self, example, layout="new"):
        name = self.name("v")
        example = example if isinstance(example, Bounded) else np.asarray(example)
        layout = None if not example.shape else name if layout == "new" else layout
        return Variable(name, example.shape, example.dtype, example, layout)

    def step(self, code, function, operands, results, blocks=()):
        def arrays(*arguments):
            return [x if isinstance(x, Bounded) else np.asarray(x) for x in function(*arguments)]

        self.used.update(operands)
        self.steps.append(Step(code, arrays, list(operands), list(results), list(blocks)))

    def publish(self, values):
        self.program.values += values
        self.visible += [value for value in values if not isinstance(value.example, Bounded)]

    def emit_many(self, code, function, *operands, layout="new"):
        """Adds `values = code`. Its reference `function` gives a list, from which the types are taken."""
        values = [self.variable(x, layout) for x in reference.call(function, *(x.example for x in operands))]
        types = ", ".join(f"{value.dtype}{list(value.shape)}" for value in values)
        self.step(f"{', '.join(map(str, values))} = {code}  # {types}", function, operands, values)
        self.publish(values)
        return values

    def emit(self, code, function, *operands, layout="new"):
        return self.emit_many(code, lambda *arrays: [function(*arrays)], *operands, layout=layout)[0]

    def block(self, prefix, parameters, body):
        """A function whose steps `body()` adds. It returns the function's results."""
        outer = self.steps, self.visible, self.refs
        self.steps, self.visible, self.refs = [], self.visible + parameters, list(self.refs)
        self.depth += 1
        block = Block(self.name(prefix), parameters, self.steps, body())
        self.used.update(block.results)
        self.depth -= 1
        self.steps, self.visible, self.refs = outer
        return block

    # Layouts.

    def layout(self, shape):
        """The name of a new layout for this shape."""
        if not shape:
            return None
        name, text = self.name("layout"), draw.layout(self.random, shape, self.warps)
        self.program.preamble.append(f"{name} = {text}")
        return name

    def layout_beside(self, like, shape):
        """The layout in which a value of `shape` broadcasts with `like`."""
        if not shape:
            return None
        text, missing = f"{like}.layout", like.ndim - len(shape)
        if ones := tuple(axis for axis in range(missing, like.ndim) if shape[axis - missing] != like.shape[axis]):
            text += f".reduce({ones}, keepdims=True)"
        return text + (f".reduce({tuple(range(missing))})" if missing else "")

    def moved(self, value, layout, agrees_with="new"):
        if not value.shape:
            return value
        return self.emit(f"{value}.to_layout({layout})", lambda x: x, value, layout=agrees_with)

    def aligned(self, value, like):
        """`value`, in a layout that agrees with that of `like`, which must have one."""
        if value.layout is None or (value.shape, value.layout) == (like.shape, like.layout):
            return value
        same = value.shape == like.shape
        return self.moved(value, self.layout_beside(like, value.shape), like.layout if same else "new")

    def settled(self, value):
        """`value` with a layout of its own."""
        return value if value.layout or not value.shape else self.moved(value, self.layout(value.shape))

    # Operands.

    def input(self, data):
        ref = Variable(self.name("in"), data.shape, data.dtype, data)
        self.program.inputs.append(ref)
        return ref

    def load(self, data, layout=None, agrees_with="new"):
        ref = self.input(np.asarray(data))
        if layout is None and self.chance(0.85):
            layout = self.layout(ref.shape)
        return self.emit(f"{ref}.load({layout})" if layout else f"{ref}[...]", lambda x: x, ref, layout=agrees_with)

    def fresh(self, shape, dtype, layout=None, agrees_with="new"):
        return self.load(draw.data(self.random, shape, dtype), layout, agrees_with)

    def cast(self, value, dtype):
        if value.dtype == dtype:
            return value
        code = f"{value}.astype({elements.spell(dtype)})"
        return self.emit(code, lambda x: reference.convert(x, dtype), value, layout=value.layout)

    def _choose(self, values):
        """Favours arrays, recent values and those that nothing uses yet."""
        weights = [(i + 1) * (1 if x in self.used else 6) * (4 if x.size > 8 else 1) for i, x in enumerate(values)]
        return self.random.choices(values, weights)[0]

    def pick(self, types=elements.ALL, least_rank=0):
        """A value of one of these types: mostly one that exists, else a converted or a loaded one."""
        shaped = [value for value in self.visible if value.ndim >= least_rank]
        typed = [value for value in shaped if value.dtype in types]
        if typed and self.chance(0.85):
            return self._choose(typed)
        if shaped and self.chance(0.3):
            return self.cast(self._choose(shaped), self.dtype(types))
        return self.fresh(draw.shape(self.random, self.warps, least_rank), self.dtype(types))

    def shaped(self, shape, dtype):
        """A value of just this shape and type."""
        found = [value for value in self.visible if value.shape == shape]
        if found and self.chance(0.7):
            return self.cast(self._choose(found), dtype)
        return self.fresh(shape, dtype)

    def broadcastable(self, shape):
        """A shape that broadcasts to this one, and mostly the same."""
        if self.chance(0.7):
            return shape
        return tuple(self.random.choice([1, n, n]) for n in shape[self.random.randint(0, len(shape)) :])

    def partner(self, like, types):
        """An operand of one of these types that broadcasts to `like` and agrees with it."""

        def fits(value):
            pairs = zip(value.shape[::-1], like.shape[::-1], strict=False)
            return value.dtype in types and value.ndim <= like.ndim and all(n in (1, m) for n, m in pairs)

        found = [value for value in self.visible if value is not like and fits(value)]
        if found and self.chance(0.7):
            return self.aligned(self._choose(found), like)
        shape = self.broadcastable(like.shape)
        agrees_with = like.layout if shape == like.shape else "new"
        return self.fresh(shape, self.dtype(types), self.layout_beside(like, shape), agrees_with)

    def index(self, limit):
        """An int32 scalar from 0 up to `limit` that is known only at run time."""
        scalars = [value for value in self.visible if not value.shape]
        if not scalars or self.chance(0.4):
            return self.load(np.int32(self.random.randrange(limit)))
        scalar = self.cast(self._choose(scalars), elements.I32)
        return self.emit(f"{scalar} % {limit}", lambda x: x % np.int32(limit), scalar)
