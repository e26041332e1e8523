"""PTX from another compiler, with the results that it must give."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from mosaicgpu.sim import TensorMap, run_ptx
from tests.support import sized

CORPUS = os.environ.get("MOSAICGPU_PTX_CORPUS")
TARGETS = ("sm90", "sm100")
CASES = sorted(path.parent for path in Path(CORPUS).glob("*.sm*/launch.json")) if CORPUS else []

pytestmark = pytest.mark.skipif(CORPUS is None, reason="MOSAICGPU_PTX_CORPUS is not set")


def argument(parameter, arrays):
    if "buffer" in parameter:
        return arrays[parameter["buffer"]]
    if "tensor_map" in parameter:
        return TensorMap(arrays[parameter["tensor_map"]], box=parameter["box"], swizzle=parameter["swizzle"])
    ((dtype, value),) = parameter.items()
    return np.dtype(dtype).type(value)


@pytest.mark.parametrize("target", TARGETS)
def test_has_cases_for_each_target(target):
    assert any(case.suffix == f".{target}" for case in CASES), f"MOSAICGPU_PTX_CORPUS={CORPUS} has no .{target} case"


@pytest.mark.parametrize("seed", range(sized(1, on_card=2)))
@pytest.mark.parametrize("folder", CASES or [None], ids=lambda folder: folder and folder.name)
def test_gives_what_is_expected(folder, seed):
    assert folder is not None, f"MOSAICGPU_PTX_CORPUS={CORPUS} has no case"
    launch = json.loads((folder / "launch.json").read_text())
    arrays = dict(np.load(folder / "data.npz"))
    args = [argument(parameter, arrays) for parameter in launch.pop("params")]
    run_ptx((folder / "kernel.ptx").read_text(), args=args, seed=seed, **launch)
    np.testing.assert_array_equal(arrays["out"], arrays["expected"])
