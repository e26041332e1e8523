"""What a release exports, it goes on exporting. Never edit api.txt: `make api` adds to it."""

import pytest

from tests.released import record, surface

RELEASED = record.RECORD.read_text().splitlines()


def test_every_released_call_still_works():
    assert surface.broken(RELEASED, surface.lines()) == []


def test_nothing_is_public_that_has_not_been_recorded():
    assert surface.lines() == RELEASED, "If this is meant, run `make api`."
    assert record.reference() == record.REFERENCE.read_text(), "Run `make api`."


@pytest.mark.parametrize("module", surface.MODULES, ids=lambda module: module.__name__)
def test_a_module_shows_only_what_it_exports_and_documents_all_of_it(module):
    assert set(dir(module)) - {"kernels", "sim", "testing"} == set(module.__all__)
    entries = [each for entry in surface.exported(module) for each in (entry, *entry.members) if each.thing is not None]
    # A dataclass with no docstring is given its signature for one.
    assert [each.name for each in entries if not record.summary(each).endswith(".")] == []


@pytest.mark.parametrize(
    ("new", "works"),
    [
        ("f(a, /, b, c=1, *, d, e=2)", True),
        ("f(renamed, b, c=1, d=0, *, e=2, more=None)", True),
        ("g(a, /, b, c=1, *, d, e=2)", False),
        ("f", False),
        ("f(a, b, /, c=1, *, d, e=2)", False),
        ("f(a, /, b, *, c=1, d, e=2)", False),
        ("f(a, /, b, new=0, c=1, *, d, e=2)", False),
        ("f(a, /, b, c=5, *, d, e=2)", False),
        ("f(a, /, b, c=1, *, d, e)", False),
        ("f(a, /, b, c=1, *, d)", False),
        ("f(a, /, b, c=1, *, d, e=2, needed)", False),
    ],
)
def test_what_counts_as_a_break(new, works):
    assert (surface.broken(["f(a, /, b, c=1, *, d, e=2)"], [new]) == []) == works
