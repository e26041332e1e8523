"""`make api`: writes api.txt and docs/api.md from the package, unless that would drop a promise."""

import inspect
import re
import sys
from pathlib import Path

import mosaicgpu as mg
from tests.released import surface

RECORD = Path(__file__).with_name("api.txt")
REFERENCE = Path(__file__).parents[2] / "docs" / "api.md"

PREFACE = """\
# API reference

This is all of the public API, with `import mosaicgpu as mg`. A program that uses only what is here keeps working in
later releases. Everything else in the package may change, and so may the text of errors and reports, and the code that
a kernel compiles to. `help()` gives each whole docstring, and the [manual](../README.md#manual) the rules. `make api`
writes this page.

- A copy takes its source and then its destination. A product that works in place takes its accumulator first, and one
  that gives a value takes it last.
- A class that is listed with no parameters is made only by mosaicgpu. Read its fields by name.
"""
NO_DOCSTRING = {"mg.ALLOW_EXPORT": "For the `disabled_checks` of [`jax.export.export`](jax.md#export-and-caches)."}


def summary(entry):
    """The first paragraph of its own docstring."""
    text = NO_DOCSTRING.get(entry.name) or entry.thing.__doc__ or ""
    return " ".join(inspect.cleandoc(text).partition("\n\n")[0].split())


def reference():
    def table(entries, prefix=""):
        rows = (f"| `{prefix}{each.name}{each.signature}` | {summary(each)} |" for each in entries)
        return ["\n".join(["| Name | Meaning |", "|---|---|", *rows])] if entries else []

    def section(entry):
        fields = ", ".join(f"`{each.name}`" for each in entry.members if each.thing is None)
        made = f"`{entry.name}{entry.signature}`. " if entry.signature else ""
        text = made + summary(entry) + (f" Its fields are {fields}." if fields else "")
        return [f"### {entry.name}", text, *table([each for each in entry.members if each.thing is not None], ".")]

    parts = [PREFACE.rstrip()]
    for module in surface.MODULES:
        entries = surface.exported(module)
        parts += [f"## {re.sub('^mosaicgpu', 'mg', module.__name__)}"]
        parts += [summary(surface.Entry("", module))] * (module is not mg)
        parts += table([entry for entry in entries if not entry.members])
        parts += (part for entry in entries if entry.members for part in section(entry))
    parts += ["## Returned objects", "Functions give these. Their classes are not exported."]
    parts += (part for entry in surface.returned() for part in section(entry))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    if broken := surface.broken(RECORD.read_text().splitlines(), surface.lines()):
        sys.exit("These are released, and calls of them would break:\n" + "\n".join(broken))
    RECORD.write_text("\n".join(surface.lines()) + "\n")
    REFERENCE.write_text(reference())
