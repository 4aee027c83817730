"""Which code gives the verdicts."""

import hashlib
from functools import cache
from pathlib import Path

from stepjudge.sandbox.image import content_hash


@cache
def release_hash() -> str:
    """Of the judge, and of all that it puts into a sandbox."""
    digest = hashlib.sha256(content_hash().encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]
