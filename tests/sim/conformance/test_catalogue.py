"""The catalogue holds all that the simulator knows, and the simulator knows nothing that ptxas refuses."""

import subprocess
from collections import defaultdict

import pytest

from mosaicgpu.nvvm.ptxas import assemble, find_ptxas
from mosaicgpu.sim import decoder
from mosaicgpu.targets import BLACKWELL, HOPPER
from tests.sim.conformance.batches import module
from tests.sim.conformance.catalogue import TOPICS, batches, blackwell_forms, known_forms, refusals

# Families that compute nothing, by the first word of their names.
NOT_ARITHMETIC = {
    *("ld", "ldu", "st", "cp", "prefetch", "prefetchu", "createpolicy", "tensormap", "tcgen05"),
    *("cvta", "isspacep", "mapa", "getctarank"),
    *("bar", "barrier", "mbarrier", "fence", "membar"),
    *("bra", "brx", "call", "ret", "exit", "trap", "sim", "setmaxnreg", "griddepcontrol", "nanosleep"),
}
# `red.async` shares its arithmetic with `red`, and the others surround every wgmma here.
COVERED_IN_PASSING = {"red.async", "wgmma.fence", "wgmma.commit_group", "wgmma.wait_group"}
# Ordering, scope and caching, none of which changes what an atomic computes.
WITHOUT_EFFECT = {"relaxed", "release", "acquire", "acq_rel", "cta", "cluster", "gpu", "sys", "L2::cache_hint"}

needs_ptxas = pytest.mark.skipif(find_ptxas() is None, reason="needs ptxas")


def of_all_topics(items_of):
    return [item for topic in TOPICS for item in items_of(topic)]


def test_the_grammar_reaches_every_family_and_every_modifier_that_one_offers(monkeypatch):
    offered, taken, reached = defaultdict(set), defaultdict(set), set()

    class Listening(decoder.Decoder):
        def decode(self):
            name, _, self.heard = decoder._family_of(self.statement.opcode)
            reached.add((name, self.heard))
            return super().decode()

        def option(self, *choices):
            offered[self.heard].update(choices)
            taken[self.heard].add(found := super().option(*choices))
            return found

    forms = {"sm_90a": of_all_topics(known_forms), "sm_100a": of_all_topics(blackwell_forms)}
    monkeypatch.setattr(decoder, "_FORMULAS", {})  # A form that is found there skips its family.
    for target in forms:
        assert set(refusals(forms[target], target, Listening)) == {None}
    registered = {(name, family) for name, families in decoder._FAMILIES.items() for _, family in families}
    missed = {name for name, _ in registered - reached if name.partition(".")[0] not in NOT_ARITHMETIC}
    assert missed == COVERED_IN_PASSING
    untried = {family.__qualname__: words - taken[family] - WITHOUT_EFFECT for family, words in offered.items()}
    assert {name: words for name, words in untried.items() if words} == {}


def test_the_forms_of_a_batch_have_their_own_names_and_share_the_rest():
    for batch in of_all_topics(batches):
        assert len({form.name for form in batch.forms}) == len(batch.forms), batch.name
        assert len({(form.setup, form.random_rows) for form in batch.forms}) == 1, batch.name


@needs_ptxas
@pytest.mark.parametrize("topic", TOPICS)
def test_ptxas_takes_every_form_that_the_simulator_does(topic):
    one_of_each = {(form.opcode, form.inputs, form.results): form.statement for form in known_forms(topic)}
    assemble(module("\n".join(one_of_each.values())), HOPPER)


@needs_ptxas
def test_ptxas_takes_every_form_that_the_simulator_does_for_blackwell():
    versions = subprocess.run([find_ptxas(), "--list-version"], capture_output=True, text=True).stdout.split()
    if "9.1" not in versions:
        pytest.skip("some of these conversions came with PTX 9.1")
    statements = [form.statement for form in of_all_topics(blackwell_forms)]
    assemble(module("\n".join(statements), BLACKWELL.name, "9.1"), BLACKWELL)
