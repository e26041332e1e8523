"""The command line: `python -m mosaicgpu`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from mosaicgpu.demo import run_demo
from mosaicgpu.dialect.passes import PASSES
from mosaicgpu.tools.layout import run_layout
from mosaicgpu.tools.opt import run_opt


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m mosaicgpu")
    commands = parser.add_subparsers(required=True, metavar="command")

    demo = commands.add_parser("demo", help="run the matmul on the GPU, or in the simulator if there is none")
    demo.set_defaults(run=run_demo)

    opt = commands.add_parser("opt", help="check a kernel's dialect text, run passes on it, and print it")
    opt.add_argument("file", metavar="FILE", help="the text of `CompiledKernel.dialect`, or - for standard input")
    opt.add_argument("--pass", dest="passes", action="append", default=[], choices=PASSES, help="may be repeated")
    opt.set_defaults(run=run_opt)

    layout = commands.add_parser("layout", help="draw which thread, register or bank holds each element")
    layout.add_argument("expression", metavar="EXPR", help="such as 'Layout.wgmma()' or 'Buffer((8, 64), bfloat16)'")
    layout.add_argument("--shape", help="that of the value in a layout, such as 64,16; left out, one tile")
    layout.add_argument("--layout", metavar="EXPR", help="the layout in which a buffer is loaded, to see conflicts")
    layout.add_argument("--color", help="thread, warp, lane, register, bank, unit, byte, bit, column or passes")
    layout.add_argument("--label", help="one or more of the same, with commas")
    layout.add_argument("--window", help="the part to show, such as :16,64:")
    layout.add_argument("--svg", metavar="FILE", help="write SVG there in place of text, or - for standard output")
    layout.set_defaults(run=run_layout)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(command_line().parse_args(arguments))
    return int(options.pop("run")(**options))


if __name__ == "__main__":
    sys.exit(main())
