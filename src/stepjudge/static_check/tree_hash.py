"""Telling whether two files are the same program."""

import ast
import hashlib

from stepjudge.contract.source import Source
from stepjudge.static_check.syntax import tree_of


def tree_hash(source: Source) -> str:
    """The same for files that differ only in comments and layout. It doesn't recurse."""

    def spell(value: object) -> object:
        if isinstance(value, list):
            return [spell(item) for item in value]
        if isinstance(value, ast.AST):
            return ...  # The walk comes to it.
        return (hex(value),) if type(value) is int else value  # repr refuses huge integers.

    digest = hashlib.sha256()
    for node in ast.walk(tree_of(source.text)):
        # Empty fields are left out, since each version of Python adds some.
        fields = [(name, spell(v)) for name, v in ast.iter_fields(node) if v not in (None, [])]
        digest.update(ascii((type(node).__name__, fields)).encode())
    return digest.hexdigest()
