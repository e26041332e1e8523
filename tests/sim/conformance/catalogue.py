"""The forms that the simulator knows: those of a generous grammar's candidates which it decodes."""

from collections import defaultdict
from functools import cache, partial

from mosaicgpu.sim.decoder import Decoder
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.storage import Storage
from mosaicgpu.sim.text.parser import parse
from tests.sim.conformance.batches import Batch, module
from tests.sim.conformance.grammar import arithmetic, atomics, comparisons, conversions, exchanges, products

# Each topic is one test's worth of candidates.
TOPICS = {
    "integers": arithmetic.integers,
    "carries": arithmetic.carries,
    "bits": arithmetic.bits,
    "sums": arithmetic.sums,
    "fused-products": arithmetic.fused_products,
    "functions": arithmetic.functions,
    "signs-and-extremes": arithmetic.signs_and_extremes,
    **{f"compare-{kind}": partial(comparisons.comparisons, kind) for kind in comparisons.COMPARED},
    "selections": comparisons.selections,
    **{f"convert-{kind}": partial(conversions.scalars, kind) for kind in conversions.SCALARS},
    "convert-pairs": conversions.pairs,
    "moves": conversions.moves,
    "collectives": exchanges.collectives,
    "matrix-moves": exchanges.matrix_moves,
    **{name: partial(atomics.atomics, name) for name in ("atom", "red")},
    "mma": products.warp_products,
    "wgmma-floats": partial(products.warpgroup_products, ("f16", "bf16", "tf32")),
    "wgmma-fp8": partial(products.warpgroup_products, ("e4m3", "e5m2")),
    "wgmma-integers": partial(products.warpgroup_products, ("s8", "u8")),
}


def refusals(forms, target="sm_90a", decoder=Decoder):
    """For each form, why the simulator refuses it, or None."""
    parsed = parse(module("\n".join(form.statement for form in forms), target))
    storage = Storage(parsed)

    def refusal(statement):
        try:
            decoder(statement, parsed, storage).decode()
        except Fault as fault:
            return fault.message
        return None

    return [refusal(statement) for statement in parsed.statements[: len(forms)]]


@cache
def candidates(topic):
    """Each candidate, with the simulator's refusal of it for sm_90a or None."""
    forms = list(TOPICS[topic]())
    return list(zip(forms, refusals(forms), strict=True))


def known_forms(topic):
    return [form for form, refusal in candidates(topic) if refusal is None]


def blackwell_forms(topic):
    """The forms that the simulator knows for sm_100a alone, which no Hopper card can vouch for."""
    forms = [form for form, refusal in candidates(topic) if "needs sm_100" in (refusal or "")]
    return [form for form, refusal in zip(forms, refusals(forms, "sm_100a"), strict=True) if refusal is None]


def batches(topic):
    """The known forms, grouped by their instruction and their inputs."""
    groups = defaultdict(list)
    for form in known_forms(topic):
        groups[f"{topic}:{form.opcode.partition('.')[0]}({','.join(map(str, form.inputs))})"].append(form)
    return [Batch(name, tuple(forms)) for name, forms in groups.items()]
