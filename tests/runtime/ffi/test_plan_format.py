"""The stored form of a call, and how both handlers refuse a bad one."""

import dataclasses
import json

import jax
import numpy as np
import pytest

from mosaicgpu.runtime import ffi
from mosaicgpu.runtime.ffi.attributes import Call, read_call
from mosaicgpu.runtime.plan import LaunchPlan, PlanError, PointerParam, TensorMapParam
from tests.runtime.ffi.stand_ins import XlaError, attributes_of, buffer, plan_of

MATRIX = TensorMapParam(1, "bfloat16", (96, 256), (512, 2), (32, 64), swizzle=128, offset=16, nan_fill=True)
PLAN = LaunchPlan("gemm", (132, 1, 1), (384, 1, 1), (2, 1, 1), 4096, (PointerParam(0), MATRIX))

# Users have stored calls like this one. Never change it: add a case for each new version.
VERSION_1 = {
    "plan": b'{"block":[384,1,1],"cluster":[2,1,1],"entry":"gemm","grid":[132,1,1],"params":[{"buffer":0,"kind":'
    b'"pointer"},{"box":[32,64],"buffer":1,"dtype":"bfloat16","kind":"tensor_map","nan_fill":true,"offset":16,'
    b'"shape":[96,256],"strides":[512,2],"swizzle":128}],"shared_bytes":4096,"version":1}',
    "ptx": b"the PTX",
    "cubin": b"the cubin",
    "symbols": b'{"roles":["load"]}',
    "digest": bytes.fromhex("66ec3f58c428d08fcad5d7af1c44d1b303e8543bcbfb3b07775ff0d2a2f7bf04"),
}


def test_version_1_is_read_and_written():
    assert read_call(VERSION_1) == Call(VERSION_1["digest"], PLAN, "the PTX", b"the cubin", {"roles": ["load"]})
    assert ffi.call_attributes(PLAN, ptx="the PTX", cubin=b"the cubin", symbols={"roles": ["load"]}) == VERSION_1


def test_numpy_integers_are_stored_as_plain_ones():
    assert dataclasses.replace(PLAN, shared_bytes=np.int64(4096)).encode() == PLAN.encode()


def test_every_truncation_is_refused():
    for length in range(len(VERSION_1["plan"])):
        with pytest.raises(PlanError, match="damaged or truncated"):
            LaunchPlan.decode(VERSION_1["plan"][:length])


@pytest.mark.parametrize("junk", [None, -1, 2**64, 1.5, "", [], [[]], {}, [1, 1, 1, 1, 1, 1]], ids=repr)
def test_junk_in_any_field_is_refused(junk):
    stored = json.loads(VERSION_1["plan"])
    documents = [junk, *({**stored, name: junk} for name in [*stored, "new"] if (name, junk) != ("params", []))]
    for param in stored["params"]:
        documents += [{**stored, "params": [{**param, name: junk}]} for name in [*param, "new"]]
    for document in documents:
        with pytest.raises(PlanError):
            LaunchPlan.decode(json.dumps(document).encode())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtype": "int4"}, "no tensor map holds 'int4'"),
        ({"shape": (0, 256)}, r"shape\[0\] is 0"),
        ({"box": (32, 512)}, r"box\[1\] is 512, outside 1 to 256"),
        ({"strides": (512, 4)}, "last stride"),
        ({"swizzle": 16}, "swizzle 16"),
        ({"swizzle": 64, "swizzle_unit": 32}, "no unit 32"),
        ({"dtype": "int16"}, "int16 cannot fill with NaN"),
        ({"shape": (2**32, 256), "strides": (2**39, 2)}, "larger than any buffer"),
    ],
)
def test_an_invalid_tensor_map_is_refused_when_written(change, message):
    with pytest.raises(PlanError, match=message):
        plan_of(dataclasses.replace(MATRIX, **change)).encode()


def test_too_many_parameters_are_refused_when_written():
    with pytest.raises(PlanError, match="take 32768 bytes, and CUDA allows 32764"):
        plan_of(*[MATRIX] * 256).encode()


GOOD = attributes_of(PointerParam(0))
BAD_CALLS = {
    "has version 2.*reads version 1": {**GOOD, "plan": GOOD["plan"].replace(b'"version":1', b'"version":2')},
    "damaged or truncated": {**GOOD, "plan": GOOD["plan"][:40]},
    "'scale' is damaged": {**GOOD, "cubin": GOOD["cubin"][:4]},
    "do not match their digest": {**GOOD, "digest": GOOD["digest"][:8]},
    "no 'digest' attribute": {**GOOD, "digest": np.int32(1)},
    "no 'plan' attribute": {},
    "Parameter 1 of kernel 'scale' names buffer 2, but the call has 2": attributes_of(PointerParam(1), PointerParam(2)),
    "needs 49168 bytes, but buffer 1 has 16": attributes_of(MATRIX),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_the_cuda_handler_refuses(runtime, driver, message):
    with pytest.raises(XlaError, match=message):
        runtime.run(BAD_CALLS[message], [buffer(4096, 4)], [buffer(8192, 4)])
    assert driver.launches == driver.maps == []


@pytest.mark.parametrize("message", BAD_CALLS)
def test_the_cpu_handler_refuses(on_cpu, message):
    x = np.zeros(4, np.float32)
    with pytest.raises(PlanError, match=message), ffi.simulator_errors():
        jax.block_until_ready(jax.ffi.ffi_call(ffi.TARGET, x)(x, **BAD_CALLS[message]))
