"""Every code block of the manual runs, what it shows as output is what was printed, and every link leads somewhere."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import mosaicgpu as mg
from mosaicgpu.__main__ import main
from mosaicgpu.runtime.plan import LaunchPlan
from tests.support import STORED

pytestmark = pytest.mark.filterwarnings("error::mosaicgpu.KernelWarning")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def blocks(page, language):
    return [body for stated, body in BLOCK.findall(page.read_text()) if stated == language]


def pages_with(*languages):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def test_every_block_is_of_a_kind_that_is_checked():
    """`py` quotes the source. `mlir` is what a command reads."""
    kinds = {language for page in PAGES for language, _ in BLOCK.findall(page.read_text())}
    assert kinds <= {"python", "text", "sh", "json", "py", "mlir"}


@pages_with("python", "text")
def test_python_runs_and_prints_what_is_shown(page, tmp_path, capsys):
    def without_places(text):
        return " ".join(re.sub(r"\S+\.py:\d+|\d+ \| |line \d+", "@", text).split())

    text, code = page.read_text(), ""
    for block in (block for block in BLOCK.finditer(text) if block[1] == "python"):
        code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n")) + block[2]  # Lines keep their numbers.
    assert "assert" in code
    (script := tmp_path / f"{page.stem}.py").write_text(code)
    runpy.run_path(str(script))
    printed = capsys.readouterr().out
    assert [shown for shown in blocks(page, "text") if without_places(shown) not in without_places(printed)] == []


def test_each_snippet_of_the_walk_through_an_op_is_in_the_file_that_it_names():
    snippets = [block.removeprefix("# ").split("\n", 1) for block in blocks(ROOT / "docs" / "architecture.md", "py")]
    assert [Path(file).parts[1] for file, _ in snippets] == ["dialect", "nvvm", "lowering", "language", "sim"]
    for file, code in snippets:
        assert code in (ROOT / file).read_text(), f"docs/architecture.md misquotes {file}"


@pages_with("sh")
def test_commands_run(page, tmp_path, monkeypatch):
    """`make` would set up an environment and run this suite again, so it only plans its work."""
    monkeypatch.chdir(tmp_path)
    Path("kernel.mg").write_text("".join(blocks(page, "mlir")))
    for line in "".join(blocks(page, "sh")).splitlines():
        match shlex.split(line, comments=True):
            case ["python", "-m", "mosaicgpu", *arguments]:
                assert main(arguments) == 0
            case ["make", target]:
                if shutil.which("make"):
                    subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)
            case _:
                pytest.fail(f"Nothing runs {line!r}.")


@pages_with("json")
def test_formats_have_the_fields_of_what_is_stored(page):
    (shown,) = blocks(page, "json")
    if page.stem == "runtime":
        assert json.loads(LaunchPlan.decode(shown.encode()).encode()) == json.loads(shown)
    else:
        record, stored = json.loads(shown), json.loads((STORED / "tuned_version1.json").read_text())
        assert [set(record), set(record["key"])] == [set(stored), set(stored["key"])]


def test_links_lead_somewhere_and_every_page_is_linked():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    reached, dead = {ROOT / "README.md"}, []
    for page in PAGES:
        prose = re.sub("`[^`]*`", "", BLOCK.sub("", page.read_text()))
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            reached.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(f"{page.name}: {path}#{anchor}")
    assert (dead, {*PAGES, *ROOT.glob("examples/*.py")} - reached) == ([], set())


@pytest.mark.parametrize("module", [mg, mg.cp_async, mg.extend, mg.tcgen05, mg.tma, mg.wgmma], ids=lambda m: m.__name__)
def test_some_page_besides_the_index_explains_each_name(module):
    pages = "".join(page.read_text() for page in PAGES if page.name != "api.md")
    names = [f"{module.__name__.replace('mosaicgpu', 'mg')}.{name}" for name in module.__all__]
    assert [name for name in names if not re.search(rf"{re.escape(name)}\b", pages)] == []
