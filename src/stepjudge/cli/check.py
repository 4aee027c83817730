"""`stepjudge check`."""

import json
from dataclasses import asdict

from stepjudge.cli import common
from stepjudge.contract.text import plain


def check(
    file: common.File,
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    num_gpus: common.Ranks = None,
    as_json: common.Json = False,
) -> None:
    """Check a file against the rules, without running it."""
    from stepjudge.contract.source import read_source
    from stepjudge.static_check.check import notices_for, static_check

    with common.reporting(as_json):
        settings = common.read_hparams(hparams, num_gpus)
        source = read_source(file)
        strategy = static_check(source, settings)
    notices = notices_for(source, settings)
    if as_json:
        passed = {"success": True, "error_code": None, "error": None, "fault": None}
        print(
            json.dumps(passed | {"diagnostics": {"strategy": asdict(strategy), "notices": notices}})
        )
    else:
        print(plain(f"{source.name} passes the static check. It declares {strategy}."))
        for notice in notices:
            print(plain(f"Note: {notice}"))
