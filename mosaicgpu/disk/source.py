"""A fingerprint of mosaicgpu's own code. Its version would not do, since a checkout changes under one version."""

from __future__ import annotations

import hashlib
import os
import secrets
from pathlib import Path


def fingerprint(package: Path) -> str:
    """Of every module's name and content. A package that cannot be read gets one that no other process has."""
    digest, modules = hashlib.sha256(), 0
    try:
        for folder, subfolders, files in os.walk(package, followlinks=True):
            subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
            for name in sorted(files):
                if name.endswith((".py", ".pyc")) and not name.startswith("."):
                    with open(os.path.join(folder, name), "rb", buffering=0) as file:
                        content = file.read()
                    digest.update(os.fsencode(f"{folder.removeprefix(str(package))}/{name} {len(content)}\n") + content)
                    modules += 1
    except OSError:
        modules = 0
    return digest.hexdigest() if modules else secrets.token_hex(32)


# Taken at import: by the first compilation, the files may no longer be the code that is running.
FINGERPRINT = fingerprint(Path(__file__).parents[1])
