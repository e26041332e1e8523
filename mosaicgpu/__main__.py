"""The command line: `python -m mosaicgpu`."""

from __future__ import annotations

import argparse
import sys

from mosaicgpu.demo import run_demo


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m mosaicgpu")
    commands = parser.add_subparsers(required=True, metavar="command")
    demo = commands.add_parser("demo", help="run the matmul on the GPU, or in the simulator if there is none")
    demo.set_defaults(run=run_demo)
    return int(parser.parse_args().run())


if __name__ == "__main__":
    sys.exit(main())
