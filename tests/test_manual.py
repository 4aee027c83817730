"""The manual's first examples work as they stand, and its links lead somewhere."""

import re
import shlex

import pytest

from tests.support import ROOT, cli, judge

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
MINERS = ROOT / "docs" / "miners.md"
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)


def first_block(page, language):
    return next(code for kind, code in FENCED.findall(page.read_text()) if kind == language)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_the_first_submission_is_accepted():
    verdict = judge(first_block(MINERS, "python"))
    assert verdict.success, verdict.error


@pytest.mark.slow
def test_the_first_commands_succeed(tmp_path):
    (tmp_path / "train.py").write_text(first_block(MINERS, "python"))
    for line in first_block(MINERS, "sh").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "stepjudge"
        done = cli(*arguments, cwd=tmp_path)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    broken = [
        (str(target), anchor)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {target for target, _ in links(readme)}
