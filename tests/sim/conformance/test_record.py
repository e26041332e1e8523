"""Every exact form in the simulator, against the digests of what a card gave."""

import pytest

from tests.sim.conformance.catalogue import TOPICS, batches
from tests.sim.conformance.digests import digests, exact_forms, read_record


@pytest.mark.parametrize("topic", TOPICS)
def test_the_simulator_gives_what_the_card_gave(topic):
    recorded = {name: pair for name, pair in read_record().items() if name.startswith(f"{topic}:")}
    exact = filter(exact_forms, batches(topic))
    checks = topic.startswith(("wgmma", "matrix-moves"))  # Elsewhere each thread keeps to memory of its own.
    found = {b.name: digests(b, b.simulate(b.inputs(recorded=True), checks=checks)) for b in exact}
    questions = [{name: question for name, (question, _) in side.items()} for side in (found, recorded)]
    assert questions[0] == questions[1], "forms or inputs changed: run `python -m tests.sim.conformance.record`"
    assert [name for name in found if found[name] != recorded[name]] == []
