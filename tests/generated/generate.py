"""Makes a program from a seed."""

import random

from tests.generated import ops_control, ops_elementwise, ops_memory, ops_reductions, ops_shapes  # noqa: F401
from tests.generated.builder import OPS, Builder

FEATURED = 3


def warps_for(seed):
    """Every count in turn, and then mostly the powers of two, since only those spread a value further."""
    return seed + 1 if seed < 32 else random.Random(-seed).choice([1, 1, 2, 2, 4, 4, 4, 4, 4, 8, 8, 16, 32, 3, 6, 12])


def generate(seed):
    b = Builder(seed, warps_for(seed), wide=seed % 3 == 2)
    kinds = random.Random(0).sample(sorted(OPS), len(OPS))
    # Successive seeds feature successive kinds, so that a few dozen programs have them all.
    plan = [kinds[(seed * FEATURED + i) % len(kinds)] for i in range(FEATURED)]
    plan += [None] * b.random.randint(4, 8)
    b.random.shuffle(plan)
    for done, kind in enumerate(plan):
        if kind or b.op_count < done + 5:  # Ops inside loops and branches count too.
            b.add_op(kind)
    b.program.outputs = [value for value in b.program.values if value not in b.used or b.chance(0.05)]
    return b.program
