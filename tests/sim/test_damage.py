"""Damaged PTX gets an error with its line, before anything runs."""

import re
import time
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mosaicgpu.errors import SimulationError
from mosaicgpu.sim import run_ptx
from mosaicgpu.sim.text.parser import MAX_VARIABLES
from mosaicgpu.sim.text.tokens import MAX_CHARACTERS
from tests.sim.damage import DAMAGES, HUGE, code_of, entry_braces, line_at
from tests.sim.kernels import kernel
from tests.sim.samples import CORPUS, OWN, sample
from tests.support import examples

NAMES = [*OWN, *CORPUS]
SAMPLES = st.sampled_from(OWN * 10 + CORPUS).map(sample)  # The corpus's kernels are long, so they are drawn less.
TOKEN = re.compile(r"[.%]?[\w$]+|\S")


def refused_line(ptx):
    """The line that the refusal names, or None if the PTX loads. The empty grid then stops the launch."""
    with pytest.raises(SimulationError) as caught:
        run_ptx(ptx, grid=0, block=1)
    message = str(caught.value)
    if message.startswith("grid must be"):
        return None
    assert len(message) < 2000
    message.encode()  # It can be printed.
    (line,) = re.findall(r"^  at PTX line (\d+):", message, re.M)
    return int(line)


def pick(data, choices):
    return choices[data.draw(st.integers(0, len(choices) - 1))]


def first_code_line(ptx, position):
    """The line of the first code from a position on, or of the last code if there is no more."""
    code = code_of(ptx)
    return line_at(code, min(len(code) - len(code[position:].lstrip()), len(code.rstrip())))


def without(ptx, start, end):
    return ptx[:start] + " " * (end - start) + ptx[end:]


@pytest.mark.parametrize("name", NAMES)
def test_the_samples_load(name):
    assert refused_line(sample(name)) is None


@pytest.mark.parametrize("kind", DAMAGES)
@examples(8, on_card=15)
@given(data=st.data())
def test_a_damaged_line_is_named(kind, data):
    damage = DAMAGES[kind]
    ptx = pick(data, [sample(name) for name in OWN * 10 + CORPUS if damage.sites(sample(name))])
    site = pick(data, damage.sites(ptx))
    assert refused_line(damage.apply(ptx, site, pick(data, damage.replacements))) == line_at(ptx, site[0])


@examples(100)
@given(SAMPLES, st.data())
def test_truncation_shows_at_the_last_line_or_where_the_cut_call_or_comment_starts(ptx, data):
    cut = ptx[: pick(data, range(entry_braces(ptx)[-1][1] + 1))]
    code = code_of(re.sub(r"// (?=sim\.check\b)", "   ", cut))
    unfinished = re.search(r"/\*(?![\s\S]*\*/)", cut) or re.search(r"\bcall\b[^;]*\Z", code)
    assert refused_line(cut) == line_at(cut, unfinished.start() if unfinished else len(code.rstrip()))


@examples(25)
@given(SAMPLES, st.data())
def test_a_lost_declaration_or_label_shows_at_its_first_use(ptx, data):
    code, (start, end) = code_of(ptx), entry_braces(ptx)[-1]
    ranges = re.compile(r"\.reg\s+\.\w+\s+(%[a-z]+)<\d+>;").finditer(code, start, end)
    labels = re.compile(r"^(\$\w+):$", re.M).finditer(code, start, end)
    uses = [(found, re.escape(found[1]) + r"\d") for found in ranges]
    uses += [(found, re.escape(found[1]) + "[,;]") for found in labels]
    lost, use = pick(data, [(lost, use) for lost, name in uses if (use := re.compile(name).search(code, start, end))])
    assert refused_line(without(ptx, *lost.span())) == line_at(ptx, use.start())


@examples(15)
@given(SAMPLES, st.data())
def test_a_lost_closing_brace_shows_at_what_follows_the_entry_or_at_the_last_line(ptx, data):
    pairs = entry_braces(ptx)
    _, closing = pick(data, pairs)
    damaged = without(ptx, closing, closing + 1)
    assert refused_line(damaged) == first_code_line(damaged, pairs[-1][1] + 1)


@examples(15)
@given(SAMPLES, st.data())
def test_a_lost_opening_brace_shows_by_the_first_statement_after_its_partner(ptx, data):
    """It shows sooner if a name is now defined twice, or if the brace was the body's own."""
    opening, closing = pick(data, entry_braces(ptx))
    line = refused_line(without(ptx, opening, opening + 1))
    assert line_at(ptx, opening) <= line <= first_code_line(ptx, closing + 1)


def loads_or_names_a_line(ptx):
    line = refused_line(ptx)
    assert line is None or 1 <= line <= ptx.count("\n") + 1


@examples(80, on_card=200)
@given(SAMPLES, st.data())
def test_any_damage_to_tokens_loads_or_names_a_line(ptx, data):
    for _ in range(data.draw(st.integers(1, 3))):
        tokens = list(TOKEN.finditer(code_of(ptx)))
        token, other = pick(data, tokens), pick(data, tokens)[0]
        new = pick(data, ["", other, f"{token[0]} {other}", token[0] + other, token[0] * 2, *HUGE, *"_0-!|(){}[]"])
        ptx = ptx[: token.start()] + new + ptx[token.end() :]
    loads_or_names_a_line(ptx)


@examples(100, on_card=200)
@given(SAMPLES, st.data())
def test_any_damage_to_bytes_loads_or_names_a_line(ptx, data):
    places = st.integers(0, len(ptx))
    start, source, length = data.draw(places), data.draw(places), data.draw(st.integers(0, 200))
    noise = st.binary(max_size=4).map(lambda raw: raw.decode(errors="surrogateescape"))
    new = data.draw(noise | st.text(st.characters(max_codepoint=127), max_size=4) | st.just(ptx[source:][:length]))
    loads_or_names_a_line(ptx[:start] + new + ptx[start + pick(data, [0, 1, length]) :])


@examples(40)
@given(st.data())
def test_a_stretch_repeated_many_times_takes_little_time(data):
    """Linear work on 100,000 characters takes a fraction of a second, and quadratic work takes many seconds."""
    ptx = sample("by hand")
    start = data.draw(st.integers(0, len(ptx) - 1))
    stretch = ptx[start : start + data.draw(st.integers(1, 12))]
    began = time.process_time()
    loads_or_names_a_line(ptx[:start] + stretch * (100_000 // len(stretch)) + pick(data, [ptx[start:], ""]))
    assert time.process_time() - began < 2


def test_loops_may_nest_to_any_depth():
    depth = 1000
    body = "".join(f"L{i}: mov.b32 %r1, 0;" for i in range(depth))
    body += "".join(f"@%p1 bra L{i};" for i in reversed(range(depth)))
    assert refused_line(kernel(body)) is None


@pytest.mark.parametrize(
    ("part", "line", "message"),
    [
        ("body", "{" * 5000 + "}" * 5000, "nested more than 128 deep"),
        ("body", "mov.b32 %r1, " + "-" * 5000 + "1;", "nested more than 64 deep"),
        ("body", "L: T: .branchtargets " + "L, " * 4096 + "L;", "at most 4096"),
        ("body", ".reg .v4 .b32 v<4000000000>;", "at most 1024 vector registers"),
        ("body", ".local .b8 a[500000], b[500000];", "more than the 524288 bytes"),
        ("body", ".shared .align 1073741824 .b8 a;", "more than the 232448 bytes"),
        ("preamble", ".const .b32 a[16385];", "more than the 65536 bytes"),
        ("preamble", ".global .b64 a[][4000000000] = {{1}, {2}};", "more than the 268435456 bytes"),
        ("preamble", ".global .b8 a" + "[1]" * 5000 + " = " + "{" * 5000, "at most 16 dimensions"),
        ("directives", ".reqntid 1024, 2", "the limit is 1024"),
        ("directives", ".reqnctapercluster 17", "the limit is 16"),
    ],
    ids=lambda value: value[:24],
)
def test_ptx_past_a_limit_is_refused_without_being_built(part, line, message):
    ptx = kernel(**{"body": "", part: line})
    tracemalloc.start()
    try:
        with pytest.raises(SimulationError, match=f"{message}.*\n  at PTX line {line_at(ptx, ptx.index(line))}:"):
            run_ptx(ptx, grid=1, block=1)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_the_number_of_variables_has_a_limit():
    names = ", ".join(f"v{i}" for i in range(MAX_VARIABLES))
    assert refused_line(f".version 8.7 .target sm_90a .global .b8 {names},\nlast; .entry k() {{}}") == 2


def test_the_length_has_a_limit():
    with pytest.raises(SimulationError, match=f"longer than {MAX_CHARACTERS} characters\n  at PTX line 3:"):
        run_ptx("\n\n" + " " * MAX_CHARACTERS, grid=1, block=1)


@pytest.mark.parametrize(
    ("ptx", "message"),
    [
        ("", r"must start with \.version\n  at PTX line 1:"),
        (".version 8.7\n.target sm_90a\n\n", r"has no \.entry\n  at PTX line 2:"),
        (".version 8.7\n.entry k() {}", r"\.target must follow \.version\n  at PTX line 2:"),
        (
            ".version 8.7 .target sm_90a .entry k(\n.param .b8 a\n.param",
            r"found '\.param' on PTX line 3\n  at PTX line 2:",
        ),
        (".version 7.0\n.target sm_90a", r"has no target sm_90a\n  at PTX line 2:"),
        (".version 8.7 .target sm_90a .entry a() {}\n.entry b() {}", r"a second\n  at PTX line 2:"),
        (b".version 8.7", "must be a str, not bytes\nFix: decode it"),
        ([".version 8.7"], "must be a str, not list"),
    ],
)
def test_what_is_not_one_kernel(ptx, message):
    with pytest.raises(SimulationError, match=message):
        run_ptx(ptx, grid=1, block=1)
