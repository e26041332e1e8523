"""The command line: `python -m mosaicgpu`."""

from __future__ import annotations

import argparse
import sys

from mosaicgpu.demo import run_demo
from mosaicgpu.dialect.passes import PASSES
from mosaicgpu.tools.opt import run_opt


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m mosaicgpu")
    commands = parser.add_subparsers(required=True, metavar="command")

    demo = commands.add_parser("demo", help="run the matmul on the GPU, or in the simulator if there is none")
    demo.set_defaults(run=run_demo)

    opt = commands.add_parser("opt", help="check a kernel's dialect text, run passes on it, and print it")
    opt.add_argument("file", metavar="FILE", help="the text of `CompiledKernel.dialect`, or - for standard input")
    opt.add_argument("--pass", dest="passes", action="append", default=[], choices=PASSES, help="may be repeated")
    opt.set_defaults(run=run_opt)

    options = vars(parser.parse_args())
    return int(options.pop("run")(**options))


if __name__ == "__main__":
    sys.exit(main())
