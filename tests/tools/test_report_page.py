"""A report's figures and maps, and its two forms."""

import html.parser
import re

import jax.numpy as jnp
import pytest

import mosaicgpu as mg
from mosaicgpu.nvvm.ptxas import find_ptxas
from tests.support import bf16, compiled, f32, spec

HOSTILE = "<img src=x>\"'&amp;</style>\x1b[2J\u202e\xe9"
SHOWN = "<img src=x>\"'&amp;</style>\\x1b[2J\\u202e\xe9"
ELEMENTS = {"html", "meta", "title", "style", "body", "header", "h1", "h2", "p", "div", "span", "a", "b", "i", "code"}


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [value for key, value in self.attributes if key == name]


def rows(report, title):
    """The start, size and kind of each row of a map."""
    table = re.search(rf"^{title}: .*\n.*\n((?:.+\n)+)", str(report), re.M)[1]
    return [(int(a), int(b), kind) for a, b, kind, *_ in map(str.split, table.replace(",", "").splitlines())]


def defined(source, file, **names):
    exec(compile(source, file, "exec"), scope := {"mg": mg, "__name__": "author", **names})
    return scope["body"]


@pytest.mark.skipif(not find_ptxas(), reason="needs ptxas")
def test_spills_and_warnings_come_first(monkeypatch):
    def body(x, out):
        @mg.role(warps=4, registers=24)
        def starved():
            v = mg.optimization_barrier(out[...])
            mg.sync_threads()
            out[...] = v + out[...]

        mg.specialize(starved)

    kernel = compiled(body, spec((128, 32)), spec((1,)))
    report = mg.report(kernel)
    head = str(report).partition("\nRoles\n")[0]
    assert kernel.spill_bytes > 0 and f"!! Each thread's code stores {kernel.spill_bytes:,} bytes" in head
    assert re.search(rf"Registers +{kernel.registers} ", head)
    assert re.search(r"starved +warps 0 to 3 +24 registers", str(report))
    monkeypatch.setattr(mg.CompiledKernel, "warnings", ("ptxas info : (C7510) <serialized>",))
    warned = mg.report(kernel)
    assert "!! ptxas info : (C7510) <serialized>" in str(warned) and "(C7510) <serialized>" in Page(warned.html).text


def test_the_maps_account_for_every_byte_and_column(no_ptxas):
    def body(x, out):
        odd = mg.smem(mg.Buffer((5,), jnp.int8))
        wide, (_, tail) = mg.smem_union(mg.Buffer((64,), f32), (mg.Buffer((64,), bf16), mg.Buffer((8,), f32)))
        ring, cells = mg.Ring(mg.Buffer.swizzled((8, 64), bf16), stages=3), mg.tmem(mg.TensorBuffer((128, 40), f32))
        with ring.produce():
            odd[...], tail[...], wide[...] = mg.zeros((5,), jnp.int8), x[0, :8], x[:64, 0]
        with ring.consume():
            out[...] = cells[...].sum(axis=0)

    kernel = compiled(body, spec((40,)), spec((128, 40)), arch="sm_100a", grid=(6, 3), cluster=2)
    report = mg.report(kernel)
    shared = rows(report, "Shared memory")
    spans, (union,) = [row for row in shared if row[2] != "member"], [row[0] for row in shared if row[2] == "union"]
    assert [start for start, _, _ in spans] + [227 * 1024] == [0] + [start + size for start, size, _ in spans]
    assert spans[-1][::2] == (kernel.shared_bytes, "free")
    expected = {(3 * 8 * 64 * 2, "ring"), (256, "union"), (5, "buffer"), (3 * 8, "barrier"), (4, "compiler")}
    assert expected <= {row[1:] for row in spans} and "padding" in {kind for *_, kind in spans}
    assert [row[:2] for row in shared if row[2] == "member"] == [(union, 256), (union + 128, 32)]
    assert rows(report, "Tensor memory") == [(0, 40, "buffer"), (40, 24, "padding"), (64, 448, "free")]
    assert re.search(r"Grid +6 x 3 x 1.*\n +Cluster +2 x 1 x 1", str(report))


def test_with_no_ptxas_and_no_source(no_ptxas):
    body = defined("def body(x, out):\n\n    out[...] = x[...] + 70707", "<made up>")
    report = mg.report(compiled(body, spec((512,)), spec((512,))))
    assert [(n.file, n.line, n.kind) for n in report.notes] == [("<made up>", 3, "load"), ("<made up>", 3, "store")]
    for text in (str(report), Page(report.html).text):
        assert "Registers, spills and ptxas's warnings are missing" in text and "pip install nvidia-cuda-nvcc" in text
        assert "st.global 16 B" in text


def test_an_authors_text_stays_text(no_ptxas, tmp_path):
    path = tmp_path / f"{HOSTILE.replace('/', '')}.py"
    source = f"""def body(x, out):
    tile, ready = mg.smem(mg.Buffer((32, 32), x.dtype), name=name), mg.Barrier(name=name)
    def work():
        tile[...] = x[...]  # {HOSTILE}
        out[...] = tile.T[...]
        ready.arrive(); mg.inline_ptx("fence.acq_rel.gpu; mov.b32 $0, 0;", "int32", pure=False)
    work.__name__ = name
    mg.specialize(mg.role(warps=4)(work))
body.__name__ = name
"""
    path.write_text(source, encoding="utf-8")
    report = mg.report(compiled(defined(source, str(path), name=HOSTILE), spec((32, 32)), spec((32, 32))))
    page, text = Page(report.html), str(report)
    assert report.html.isascii() and text.replace("\n", "").isprintable() and repr(report).isprintable()
    assert page.tags <= ELEMENTS | {"details", "summary"} and not page.values("src")
    for shown in (f"Kernel `{SHOWN}`", f"store `{SHOWN}`", f"role {SHOWN}", f"# {SHOWN}", SHOWN.replace("/", "")):
        assert shown in text and shown.replace("`", "").removeprefix("Kernel ") in page.text
    assert "fence.acq_rel.gpu" in [each.opcode for note in report.notes for each in note.instructions]


def test_the_page_stands_alone_and_keeps_its_style_to_itself(no_ptxas):
    def body(x, out):
        out[...] = x.T[...]

    report, other = (mg.report(compiled(body, spec((n, n)), spec((n, n)))) for n in (32, 64))
    page, fragment = Page(report.html), report._repr_html_()
    assert not re.search(r"url\(|@import|@font-face|://|<script|<link", report.html)
    assert page.values("href") and {link[1:] for link in page.values("href")} <= set(page.values("id"))
    assert set(page.values("id")).isdisjoint(Page(other.html).values("id"))
    assert Page(fragment).tags.isdisjoint({"html", "body", "meta", "title"})
    (style,) = re.findall(r"<style>(.*?)</style>", fragment, re.S)
    while "{" in style:
        style = re.sub(r"\{[^{}]*\}", "", style)
    assert style.split() == [".mg-report"]


def test_a_list_of_kernels_is_refused():
    with pytest.raises(mg.KernelError, match=r"(?s)one compiled kernel alone.*one entry of the list"):
        mg.report([])
