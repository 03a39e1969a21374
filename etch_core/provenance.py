"""Names for what a result was made from."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path


def content_key(*parts: object) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@cache
def code_version() -> str:
    """The release and a hash of the core's source, which tells an edited checkout from that release."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{version('etch-pipeline')}+{digest.hexdigest()[:10]}"
