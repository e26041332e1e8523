"""The walk through one op in docs/architecture.md quotes the source as it is."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_snippet_is_in_the_file_that_it_names():
    blocks = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs" / "architecture.md").read_text(), re.M | re.S)
    snippets = [block.removeprefix("# ").split("\n", 1) for block in blocks]
    assert [Path(file).parts[1] for file, _ in snippets] == ["dialect", "nvvm", "lowering", "language", "sim"]
    for file, code in snippets:
        assert code in (ROOT / file).read_text(), f"docs/architecture.md misquotes {file}"
