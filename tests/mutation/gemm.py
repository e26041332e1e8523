"""What the library's matmuls for both architectures have in common."""

import dataclasses
from unittest import mock

import numpy as np

from mosaicgpu.kernels.gemm import hopper, overlap
from mosaicgpu.kernels.gemm.problem import Problem
from mosaicgpu.kernels.gemm.results import Epilogue
from mosaicgpu.kernels.gemm.work import DenseWork
from tests.mutation import protocols
from tests.mutation.harness import ROOT, Subject, exact_product, operands
from tests.support import bf16

GEMM = ROOT / "mosaicgpu/kernels/gemm"
STAGE, STORE = "staged[...] = value\nmg.tma.store", "mg.tma.store(staged"


def subject(name, file, tiling, shape, table):
    work, arch = DenseWork(Problem(*shape, *[np.dtype(bf16)] * 3), tiling), "sm_90a" if file == "hopper" else "sm_100a"

    def call(module, a, b):
        return module[f"{file}_matmul"](work, a[None], b[None], Epilogue(), arch)[0]

    helpers = GEMM / "results.py", GEMM / "overlap.py"
    return Subject(name, GEMM / f"{file}.py", call, operands(*shape), exact_product, table, helpers=helpers)


def from_its_stores(hopper_subject):
    """With `results.py` as the file that a test may change."""

    def call(module, a, b):
        with mock.patch.object(overlap, "PanelStores", module["PanelStores"]):
            return hopper_subject.call(vars(hopper), a, b)

    return dataclasses.replace(hopper_subject, path=GEMM / "results.py", call=call, helpers=())


def panel_stores():
    return [
        *protocols.staged_store(STAGE, STORE, "mg.tma.store_wait(0,", is_reused=True),
        *protocols.reused_stage("mg.tma.store_wait(0 if", STAGE, [STORE]),
    ]
