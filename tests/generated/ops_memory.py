"""Loads, stores and atomics, through views of shared and global memory.

The reference keeps each ref as an array, and finds what a view names by taking that view of the elements' numbers.
"""

import dataclasses
import types

import numpy as np

from tests.generated import draw, elements, reference
from tests.generated.builder import op
from tests.generated.elements import ALL, BOOL, F32, FLOATS, NUMBERS, PLAIN_FLOATS, PLAIN_INTEGERS, spell
from tests.generated.ops_elementwise import bitcast_type, evaluate
from tests.generated.program import Variable

SHARED_BYTES = 96 * 1024  # The rest is left for scratch memory.
ATOMICS = {
    "add": ("x + y", PLAIN_INTEGERS + PLAIN_FLOATS),
    "min": ("jnp.minimum(x, y)", PLAIN_INTEGERS + PLAIN_FLOATS),
    "max": ("jnp.maximum(x, y)", PLAIN_INTEGERS + PLAIN_FLOATS),
    "and": ("x & y", PLAIN_INTEGERS),
    "or": ("x | y", PLAIN_INTEGERS),
    "xor": ("x ^ y", PLAIN_INTEGERS),
    "exchange": (None, NUMBERS),
    "cas": (None, NUMBERS),
}


@dataclasses.dataclass(eq=False)
class Memory(Variable):
    is_shared: bool = False
    is_transformed: bool = False


@dataclasses.dataclass
class View:
    ref: Memory
    suffix: str = ""  # As in `.at[3, mg.ds(v7, 4)].transpose(1, 0)`.
    indices: tuple = ()  # The values that the suffix names.
    layout: str | None = None  # That with which its index arrays agree.

    def __str__(self):
        return f"{self.ref}{self.suffix}"

    def then(self, suffix, *indices, layout=None):
        return View(self.ref, self.suffix + suffix, self.indices + indices, layout)

    def places(self, *indices):
        """The row-major number in the ref of each element."""
        scope = dict(zip(map(str, self.indices), indices, strict=True))
        scope["mg"] = types.SimpleNamespace(ds=lambda start, size: slice(start, start + size))
        scope["numbers"] = np.arange(self.ref.size).reshape(self.ref.shape)
        return np.asarray(eval("numbers" + self.suffix.replace(".at[", "["), scope))

    @property
    def shape(self):
        return self.places(*(index.example for index in self.indices)).shape


def filled(b, allowed=ALL, least_rank=0):
    """A ref with known contents: one from before, or a new one."""
    found = [ref for ref in b.refs if ref.dtype in allowed and ref.ndim >= least_rank]
    if found and b.chance(0.6):
        return b.random.choice(found)
    x = b.pick(allowed, least_rank)
    size = x.size * elements.width(x.dtype) / 8
    is_shared = size % 4 != 0 or (b.shared_bytes + size < SHARED_BYTES and b.chance(0.7))
    transforms = draw.transforms(b.random, x.shape, x.dtype) if is_shared else []
    name = b.name("shared" if is_shared else "global")
    ref = Memory(name, x.shape, x.dtype, x.example, is_shared=is_shared, is_transformed=bool(transforms))
    if is_shared:
        b.shared_bytes += size
        b.program.preamble.append(f"{ref} = mg.smem(mg.Buffer({x.shape}, {spell(x.dtype)}, [{', '.join(transforms)}]))")
    else:
        b.program.scratch.append(ref)
    b.step(f"{ref}[...] = {x}", lambda x: [x], [x], [ref])
    b.refs.append(ref)
    return ref


def readable(b, least_rank=0):
    """A filled ref, or an input of the kernel."""
    if b.chance(0.7):
        return filled(b, least_rank=least_rank)
    data = draw.data(b.random, draw.shape(b.random, b.warps, least_rank), b.dtype())
    b.program.inputs.append(Memory(b.name("in"), data.shape, data.dtype, data))
    return b.program.inputs[-1]


def _subscript(b, extent, is_transformed):
    """The text of an index along one axis, and the values in it."""
    size = draw.divisor(b.random, extent)
    if b.chance(0.4):
        return ":", []
    if is_transformed and extent.bit_count() > 1:  # Only these are sure to suit any tiles.
        return b.random.choice([f":{size}", f"{b.random.randrange(extent)}"]), []
    scale = size if is_transformed or b.chance(0.5) else 1
    starts = (extent - size) // scale + 1
    if b.chance(0.5):
        start = b.random.randrange(starts) * scale
        return f"{start}" if size == 1 else f"{start}:{start + size}", []
    index = b.index(starts)
    return f"{index}" if size == 1 else f"mg.ds({index} * {scale}, {size})", [index]


def window(b, ref):
    """A view by any of a reshape, a slice and a transpose."""
    view = View(ref)
    if not ref.is_transformed and b.chance(0.3):
        view = view.then(f".reshape({draw.factors(b.random, ref.size, b.random.randint(1, 3))})")
    if view.shape and b.chance(0.6):
        parts, indices = zip(*(_subscript(b, extent, ref.is_transformed) for extent in view.shape), strict=True)
        view = view.then(f".at[{', '.join(parts)}]", *(index for some in indices for index in some))
    if len(view.shape) > 1 and b.chance(0.4):
        view = view.then(f".transpose{draw.permutation(b.random, len(view.shape))}")
    return view


def indexed(b, ref, distinct):
    """A view with index arrays for one axis, or two that are neighbours."""
    first = b.random.randrange(ref.ndim)
    extents = ref.shape[first : first + b.random.randint(1, 2)]
    total, numbers = int(np.prod(extents)), draw.generator(b.random)
    count = b.random.choice([total, draw.divisor(b.random, total)])
    picked_shape = draw.factors(b.random, count, b.random.randint(1, 2 if ref.ndim < 4 else 1))
    picked = numbers.choice(total, picked_shape, replace=not distinct)
    shape = (*ref.shape[:first], *picked_shape, *ref.shape[first + len(extents) :])
    layout, sliced = b.layout(shape), (*range(first), *range(first + len(picked_shape), len(shape)))
    dtype = b.dtype([dtype for dtype in PLAIN_INTEGERS if np.iinfo(dtype).max >= max(extents)])
    indices = [b.load(x.astype(dtype), f"{layout}.reduce({sliced})") for x in np.unravel_index(picked, extents)]
    return View(ref).then(f".at[{', '.join([':'] * first + list(map(str, indices)))}]", *indices, layout=layout)


def operand_for(b, view):
    """A value to put in the view, in a layout that suits it."""
    value = b.shaped(view.shape, view.ref.dtype)
    return b.moved(value, view.layout) if view.layout else b.settled(value)


def mask_for(b, like, is_masked):
    """A list of one mask or none, and the text of that argument."""
    masks = [b.partner(like, [BOOL])] if is_masked else []
    return masks, "".join(f", mask={mask}" for mask in masks)


def cache_hint(b, ref):
    hint = b.random.choice(["streaming", "bypass_l1", "evict_first", "evict_last"])
    return f", cache={hint!r}" if not ref.is_shared and b.chance(0.4) else ""


def load(b, view, is_masked=False):
    ref, count = view.ref, len(view.indices)
    layout = view.layout or (b.layout(view.shape) if b.chance(0.8) else None)
    masks, options = [], cache_hint(b, ref)
    if is_masked:
        mask = b.shaped(view.shape, BOOL)
        masks, fill = [b.moved(mask, layout) if layout else mask], draw.number(b.random, ref.dtype)
        options += f", mask={masks[0]}, fill_value={fill}"

    def function(memory, *rest):
        loaded = memory.reshape(-1)[view.places(*rest[:count])]
        return np.where(rest[count], *reference.promote(np.asarray(loaded), fill)) if is_masked else loaded

    return b.emit(f"{view}.load({layout}{options})", function, ref, *view.indices, *masks)


def updated(memory, places, values, mask=True):
    places, values, mask = np.broadcast_arrays(places, values, mask)
    flat = memory.flatten()
    flat[places[mask]] = values[mask]
    return flat.reshape(memory.shape)


@op("load", "masked load", weight=3)
def load_window(b, kind):
    load(b, window(b, readable(b)), "masked" in kind)


@op("gather")
def gather(b, _):
    load(b, indexed(b, readable(b, least_rank=1), distinct=False), is_masked=b.chance(0.3))


@op("bitcast view", weight=0.5)
def load_as_bits(b, _):
    ref = filled(b, elements.INTEGERS)
    dtype = bitcast_type(b, ref)
    if ref.is_transformed:
        dtype = b.dtype([dtype for dtype in NUMBERS if elements.width(dtype) == elements.width(ref.dtype)])
    layout = b.layout(reference.bitcast(ref.example, dtype).shape)
    b.emit(f"{ref}.bitcast({spell(dtype)}).load({layout})", lambda x: reference.bitcast(x, dtype), ref)


@op("store", "masked store", "scatter", weight=2.5)
def store(b, kind):
    ref = filled(b, least_rank=kind == "scatter")
    view = indexed(b, ref, distinct=True) if kind == "scatter" else window(b, ref)
    value, count = operand_for(b, view), len(view.indices)
    masks, options = mask_for(b, value, kind == "masked store" or (kind == "scatter" and b.chance(0.3)))
    if b.chance(0.3):  # A value that broadcasts. It repeats in registers, so it must not do so often.
        smaller = b.partner(value, [ref.dtype])
        value = smaller if value.size <= 4 * smaller.size or not (smaller.shape or masks) else value

    def function(memory, *rest):
        return [updated(memory, view.places(*rest[:count]), *rest[count:])]

    b.step(f"{view}.store({value}{options}{cache_hint(b, ref)})", function, [ref, *view.indices, value, *masks], [ref])
    load(b, View(ref))


def _flushed(x):
    return np.where(abs(x) < reference.TINY, np.copysign(np.float32(0), x), x)


def _combined(name, ref, old, value, expected=None):
    if name == "exchange":
        return value
    if name == "cas":
        bits = f"u{old.itemsize}"
        return np.where(old.view(bits) == expected.view(bits), value, old)
    combine = evaluate(ATOMICS[name][0])
    if name == "add" and ref.dtype == F32 and not ref.is_shared:  # The manual says that this one flushes.
        return _flushed(combine(_flushed(old), _flushed(value)))
    return combine(old, value)


@op(*(f"atomic_{name}" for name in ATOMICS), weight=2)
def atomic(b, kind):
    name = kind.removeprefix("atomic_")
    ref = filled(b, ATOMICS[name][1])
    view = indexed(b, ref, distinct=True) if ref.shape and b.chance(0.3) else window(b, ref)
    value = operand_for(b, view)
    if name in ("min", "max") and ref.dtype in FLOATS:  # So that no two zeros tie.
        code = f"mg.where({value} == 0, 1, {value})"
        value = b.emit(code, lambda x: np.where(x == 0, np.ones_like(x), x), value, layout=value.layout)
    values = [value]
    if name == "cas":  # Expects what is there in some places, and something else in the others.
        there, right = b.aligned(load(b, view), value), b.partner(value, [BOOL])
        code = f"mg.where({right}, {there}, {value})"
        code = f"without_nan({code})" if ref.dtype in FLOATS else code
        values += [b.emit(code, lambda *xs: reference.without_nan(np.where(*xs)), right, there, value)]
    masks, options = mask_for(b, value, b.chance(0.3))
    count, is_used = len(view.indices), b.chance(0.6)

    def function(memory, *rest):
        places, mask = view.places(*rest[:count]), rest[-1] if masks else True
        old = np.asarray(memory.reshape(-1)[places])
        memory = updated(memory, places, _combined(name, ref, old, *rest[count : count + len(values)]), mask)
        return [memory, np.where(mask, old, np.zeros_like(old))][: 1 + is_used]

    olds = [b.variable(value.example)] if is_used else []
    code = "".join(f"{old} = " for old in olds) + f"{view}.{kind}({', '.join(map(str, values[::-1]))}{options})"
    b.step(code, function, [ref, *view.indices, *values, *masks], [ref, *olds])
    b.publish(olds)
    load(b, View(ref))


@op("colliding atomics", weight=0.6)
def colliding_atomics(b, _):
    """Updates of integers, whose order does not matter, with indices that repeat."""
    ref = filled(b, PLAIN_INTEGERS, least_rank=1)
    view = indexed(b, ref, distinct=False)
    value = operand_for(b, view)
    name, ufunc = b.random.choice([("add", np.add), ("max", np.maximum), ("xor", np.bitwise_xor)])

    def function(memory, value, *indices):
        flat = memory.flatten()
        ufunc.at(flat, view.places(*indices), value)
        return [flat.reshape(memory.shape)]

    b.step(f"{view}.atomic_{name}({value})", function, [ref, value, *view.indices], [ref])
    load(b, View(ref))
