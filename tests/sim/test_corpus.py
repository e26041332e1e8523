"""PTX from another compiler, with the results that a card gave."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from mosaicgpu.sim import TensorMap, run_ptx

CASES = [
    "dot_bf16_m64.sm90",
    "dot_e4m3.sm90",
    "dot_f16.sm90",
    "dot_f16_acc16.sm90",
    "dot_tf32.sm90",
    "scaled_mxfp8.sm90",
    "scaled_mxfp8xfp4.sm90",
    "scaled_nvfp4.sm90",
    "tma_device.sm90",
    "tma_host.sm90",
]


def argument(parameter, arrays):
    if "buffer" in parameter:
        return arrays[parameter["buffer"]]
    if "tensor_map" in parameter:
        return TensorMap(arrays[parameter["tensor_map"]], box=parameter["box"], swizzle=parameter["swizzle"])
    ((dtype, value),) = parameter.items()
    return np.dtype(dtype).type(value)


@pytest.mark.parametrize("case", CASES)
def test_gives_what_the_card_gave(case):
    corpus = os.environ.get("MOSAICGPU_PTX_CORPUS")
    if corpus is None:
        pytest.skip("MOSAICGPU_PTX_CORPUS is not set")
    folder = Path(corpus) / case
    assert folder.is_dir(), f"MOSAICGPU_PTX_CORPUS={corpus} has no case {case}"
    launch = json.loads((folder / "launch.json").read_text())
    arrays = dict(np.load(folder / "data.npz"))
    args = [argument(parameter, arrays) for parameter in launch.pop("params")]
    run_ptx((folder / "kernel.ptx").read_text(), args=args, **launch)
    np.testing.assert_array_equal(arrays["out"], arrays["expected"])
