"""Ops that make values or move their elements. They do no arithmetic, so NumPy is their reference."""

import numpy as np

from tests.generated import draw, elements, reference
from tests.generated.builder import op
from tests.generated.elements import spell


def maybe_layout(b, shape):
    return b.layout(shape) if b.chance(0.5) else None


def familiar_shape(b, least_rank=0):
    """Mostly that of another value, so that the two may meet."""
    shapes = [value.shape for value in b.visible if value.ndim >= least_rank]
    return b.random.choice(shapes) if shapes and b.chance(0.8) else draw.shape(b.random, b.warps, least_rank)


@op("iota")
def iota(b, _):
    shape = familiar_shape(b, least_rank=1)
    axis, layout = b.random.randrange(len(shape)), maybe_layout(b, shape)
    dtype = b.dtype(elements.PLAIN_INTEGERS + elements.PLAIN_FLOATS)
    numbers = np.indices(shape, np.int32)[axis]
    code = f"mg.iota({shape}, {axis}, {spell(dtype)}, layout={layout})"
    b.emit(code, lambda: reference.convert(numbers, dtype), layout=layout)


@op("zeros", "full", "splat")
def constant(b, kind):
    shape, dtype = familiar_shape(b), b.dtype([dtype for dtype in elements.ALL if dtype != elements.E8M0])
    layout = maybe_layout(b, shape)
    rest = f"{spell(dtype)}, layout={layout}"
    if kind == "zeros":
        b.emit(f"mg.zeros({shape}, {rest})", lambda: np.zeros(shape, dtype), layout=layout)
    elif kind == "full":
        fill = draw.number(b.random, dtype)
        code = f"mg.full({shape}, {fill}, {rest})"
        b.emit(code, lambda: reference.promote(np.zeros(shape, dtype), fill)[1], layout=layout)
    else:
        fill = b.shaped((), dtype)
        b.emit(f"mg.full({shape}, {fill}, {rest})", lambda x: np.broadcast_to(x, shape), fill, layout=layout)


@op("broadcast_to", "broadcast_in_dim", weight=2)
def broadcast(b, kind):
    x = b.pick()
    shape, dimensions = list(x.shape), list(range(x.ndim))
    for _ in range(2):
        extent, axis = b.random.choice([1, 2, 2, 3, 4]), b.random.randint(0, len(shape))
        if shape[axis : axis + 1] == [1] and draw.is_small((x.size, extent), b.warps):
            shape[axis] = extent
        elif draw.is_small((*shape, extent), b.warps):
            axis = 0 if kind == "broadcast_to" else axis
            shape.insert(axis, extent)
            dimensions = [d + (d >= axis) for d in dimensions]
    shape, dimensions = tuple(shape), tuple(dimensions)
    added = tuple(axis for axis in range(len(shape)) if axis not in dimensions)
    if layout := maybe_layout(b, shape):  # A broadcast moves nothing, so its operand must be where it is needed.
        ones = tuple(d for d, n in zip(dimensions, x.shape, strict=True) if n != shape[d])
        x = b.moved(x, f"{layout}.reduce({ones}, keepdims=True).reduce({added})")
    arguments = f"{shape}" if kind == "broadcast_to" else f"{shape}, {dimensions}"
    b.emit(
        f"mg.{kind}({x}, {arguments}, layout={layout})", lambda x: np.broadcast_to(np.expand_dims(x, added), shape), x
    )


@op("reshape", weight=2)
def reshape(b, _):
    x = b.pick()
    shape = draw.factors(b.random, x.size, b.random.randint(1, 4))
    b.emit(f"{x}.reshape({shape}, layout={maybe_layout(b, shape)})", lambda x: x.reshape(shape), x)


@op("transpose", weight=1.5)
def transpose(b, _):
    x = b.pick(least_rank=2)
    axes = draw.permutation(b.random, x.ndim)
    code = f"{x}.T" if axes == tuple(reversed(range(x.ndim))) else f"{x}.transpose{axes}"
    b.emit(code, lambda x: x.transpose(axes), x)


def _subscript(random, extent):
    size, start = draw.divisor(random, extent), random.randrange(extent)
    aligned, loose = start // size * size, random.randint(0, extent - size)
    ranges = [f"{aligned}:{aligned + size}", f"{loose}:{loose + size}", f"{start}:{random.randint(start + 1, extent)}"]
    step = random.choice([2, 2, 3, 4])
    return random.choice([":", ":", *ranges, f"{start % step}::{step}", "::-1", f"{start}", f"{start - extent}"])


@op("slice", weight=2.5)
def slice_(b, _):
    x = b.pick(least_rank=1)
    while True:
        parts = [_subscript(b.random, extent) for extent in x.shape]
        if b.chance(0.2):
            parts.insert(b.random.randint(0, len(parts)), "None")
        index = eval(f"np.s_[{', '.join(parts)}]")
        if draw.is_small(x.example[index].shape, b.warps) or set(parts) == {":"}:
            break
    b.emit(f"{x}[{', '.join(parts)}]", lambda x: x[index], x)


@op("concatenate", weight=1.5)
def concatenate(b, _):
    x = b.settled(b.pick(least_rank=1))
    axis, parts = b.random.randrange(x.ndim), [x]

    def resized(extent):
        return (*x.shape[:axis], extent, *x.shape[axis + 1 :])

    for _ in range(4):
        extent = b.random.choice([x.shape[axis], draw.divisor(b.random, x.shape[axis])])
        total = extent + sum(part.shape[axis] for part in parts)
        if len(parts) < 3 and draw.is_small(resized(total), b.warps):
            parts.append(b.shaped(resized(extent), x.dtype))
    layout = None
    if all(part.shape == x.shape for part in parts) and b.chance(0.7):
        parts = [b.aligned(part, x) for part in parts]
    else:
        layout = b.layout(resized(sum(part.shape[axis] for part in parts)))
    b.random.shuffle(parts)
    code = f"mg.concatenate([{', '.join(map(str, parts))}], {axis}, layout={layout})"
    b.emit(code, lambda *parts: np.concatenate(parts, axis), *parts)


@op("to_layout", weight=2)
def to_layout(b, _):
    x = b.pick(least_rank=1)
    b.moved(x, b.layout(x.shape))
