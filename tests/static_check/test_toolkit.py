import pytest

import stepjudge.parallel
from stepjudge.contract.errors import SubmissionError
from stepjudge.contract.source import Source
from stepjudge.static_check.check import check_source


def check(imports):
    return check_source(Source("train.py", f"{imports}\ndef inner_steps(**arguments): pass"), 1)


@pytest.mark.parametrize(
    ("imports", "words"),
    [
        ("from stepjudge.parallel import Zigzag, Pipline", "no Pipline. Did you mean Pipeline?"),
        ("import stepjudge.parallel.pipelines", "no pipelines. Did you mean pipeline?"),
        ("from stepjudge.parallel.group import ProcessGroups", "no group. Did you mean groups?"),
        ("def f(): from stepjudge.parallel.zigzag import ZigZag", "zigzag has no ZigZag. Did you"),
    ],
)
def test_a_misspelt_import_is_refused(imports, words):
    with pytest.raises(SubmissionError) as caught:
        check(imports)
    assert caught.value.message.startswith("train.py:1: ") and words in caught.value.message


@pytest.mark.parametrize(
    "imports",
    [
        f"from stepjudge.parallel import {', '.join(stepjudge.parallel.__all__)}",
        "from stepjudge.parallel import *",
        "from stepjudge.parallel import pipeline, __all__",
        "from stepjudge.parallel.pipeline import Pipeline, torch",
        "try: from stepjudge.parallel import Later\nexcept ImportError: Later = None",
    ],
)
def test_what_would_import_passes(imports):
    assert check(imports).ranks == 1
