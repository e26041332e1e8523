"""Outcomes on disk. Every release must read every earlier version: docs/tuning.md describes the format."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mosaicgpu.disk.files import digest_of, read_file, write_file
from mosaicgpu.disk.settings import cache_directory
from mosaicgpu.tools.tuning.call import stable_repr
from mosaicgpu.tools.tuning.outcome import Outcome, Trial

VERSION = 1
FOLDER = "tuned"


def save(key: Mapping[str, Any], outcome: Outcome) -> None:
    if (path := _path(key)) is None:
        return
    trials = [{"config": _stored(t.config), "seconds": t.seconds, "skipped": t.skipped} for t in outcome.trials]
    record = {"version": VERSION, "key": key, "on_zeros": outcome.on_zeros, "trials": trials}
    write_file(path, json.dumps({**record, "checksum": digest_of(record)}, indent=1).encode() + b"\n")


def load(key: Mapping[str, Any], configs: Sequence[Mapping[str, Any]]) -> Outcome | None:
    """None unless there is a sound record of these very configurations."""
    path = _path(key)
    try:
        record = json.loads((path and read_file(path)) or b"")
        if record.pop("checksum") != digest_of(record) or (record["version"], record["key"]) != (VERSION, key):
            return None
        if [trial["config"] for trial in record["trials"]] != list(map(_stored, configs)):
            return None
        trials = [Trial(c, t["seconds"], t["skipped"]) for c, t in zip(configs, record["trials"], strict=True)]
        timed = [trial.seconds for trial in trials if trial.skipped is None]
        is_sound = timed and all(isinstance(seconds, float) and seconds > 0 for seconds in timed)
        return Outcome(tuple(trials), key["card"], bool(record["on_zeros"])) if is_sound else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _stored(config: Mapping[str, Any]) -> dict[str, str]:
    return {name: stable_repr(value) for name, value in config.items()}


def _path(key: Mapping[str, Any]) -> Path | None:
    """Each version has names of its own, so that releases which share a directory leave one another's records be."""
    directory, function = cache_directory(), re.sub(r"\W", "_", key["function"].rpartition(".")[2], flags=re.ASCII)
    return directory and directory / FOLDER / f"{function[:64]}-{digest_of(key)}.v{VERSION}.json"
