"""Nothing that stepjudge says sends its reader to a checkout, which a wheel's user lacks."""

import ast
import re

import pytest

from tests.support import ROOT

TARGETS = re.findall(r"^([a-z][\w-]*):", (ROOT / "Makefile").read_text(), re.M)
CHECKOUT = re.compile(
    rf"`make\b|\bmake ({'|'.join(TARGETS)})\b|Makefile|pip install (-e )?['\"]?\."
    r"|(?<![\w/.])(\.ci|benchmarks|deploy|docs|environments|hparams|local_test|src|tests)/"
    r"|compose\.yaml|constraints\.txt|pyproject\.toml"
)
FILES = [
    path
    for folder in ("src/stepjudge", "local_test", "hparams")
    for path in sorted((ROOT / folder).rglob("*"))
    if path.suffix in (".py", ".html", ".json")
]


def texts(path):
    """All strings, help texts among them, but for the docstring of an internal module."""
    if path.suffix != ".py":
        return [path.read_text()]
    body = ast.parse(path.read_text()).body
    public = path.parent.name == "local_test" or path.match("parallel/__init__.py")
    internal = not public and body and isinstance(body[0], ast.Expr)
    nodes = (node for statement in body[bool(internal) :] for node in ast.walk(statement))
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def test_no_message_points_to_make_or_to_a_file_of_the_checkout():
    found = [(path.name, text) for path in FILES for text in texts(path) if CHECKOUT.search(text)]
    assert len(FILES) > 100
    assert not found


@pytest.mark.parametrize(
    "message", ["Run make test-gpu first.", "See docs/parallel.md.", 'pip install ".[ray]"']
)
def test_such_a_message_would_be_found(tmp_path, message):
    (path := tmp_path / "module.py").write_text(f"def fail(x):\n    print(f'{{x}}: {message}')")
    assert any(map(CHECKOUT.search, texts(path)))
