"""Which code gives the verdicts."""

import hashlib
from functools import cache

from stepjudge.paths import PACKAGE
from stepjudge.sandbox.image import content_hash


@cache
def release_hash() -> str:
    """Of the judge, its rules, and all that it puts into a sandbox."""
    digest = hashlib.sha256(content_hash().encode())
    for name in ("benchmark", "contract", "hparams", "judge", "sandbox", "static_check"):
        for path in sorted((PACKAGE / name).rglob("*.py")):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]
