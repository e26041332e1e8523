"""What a call carries: its plan, its code, and a digest that identifies both."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mosaicgpu.runtime.plan import LaunchPlan, PlanError

DIGEST_ATTRIBUTE = "digest"
DIGEST_BYTES = 32


@dataclass(frozen=True)
class Call:
    """A call's attributes, decoded and checked."""

    digest: bytes
    plan: LaunchPlan
    ptx: str
    cubin: bytes | None
    symbols: dict[str, Any]


def call_attributes(plan: LaunchPlan, *, ptx: str, cubin: bytes | None, symbols: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a custom call to `TARGET`. `symbols` is plain data for the simulator's messages."""
    attributes = {
        "plan": plan.encode(),
        "ptx": ptx.encode(),
        "symbols": json.dumps(symbols, separators=(",", ":")).encode(),
    }
    if cubin:
        attributes["cubin"] = bytes(cubin)
    return {**attributes, DIGEST_ATTRIBUTE: _digest(attributes)}


def read_call(attributes: Mapping[str, bytes]) -> Call:
    """The inverse of `call_attributes`."""
    # The plan comes first because its version decides what the other attributes mean.
    plan = LaunchPlan.decode(_attribute(attributes, "plan"))
    digest, ptx, symbols = (_attribute(attributes, name) for name in (DIGEST_ATTRIBUTE, "ptx", "symbols"))
    if digest != _digest(attributes):
        raise PlanError(f"The call of kernel '{plan.entry}' is damaged: its plan and code do not match their digest.")
    return Call(digest, plan, ptx.decode(), attributes.get("cubin"), json.loads(symbols))


def _attribute(attributes: Mapping[str, bytes], name: str) -> bytes:
    if name not in attributes:
        raise PlanError(f"The call of a kernel is damaged: it has no '{name}' attribute.")
    return attributes[name]


def _digest(attributes: Mapping[str, bytes]) -> bytes:
    digest = hashlib.sha256()
    for name in ("plan", "ptx", "cubin", "symbols"):
        value = attributes.get(name, b"")
        digest.update(len(value).to_bytes(8, "little"))
        digest.update(value)
    return digest.digest()
