"""How soon each kind of deadlock gets its verdict, the sandbox's removal included."""

import sys
import time

from harness import ROOT, Targets, fresh_home

sys.path.insert(0, str(ROOT))

from tests.judge.journal.hangs import HANGS
from tests.support import judge

targets = Targets()
with fresh_home():
    for name, hang in HANGS.items():
        starts = []
        verdict = judge(hang.text, on_phase=lambda _, seen=starts: seen.append(time.monotonic()))
        if verdict.error_code != "deadlock":
            sys.exit(f"{name}: {verdict.error_code}: {verdict.error}")
        # From the start of the phase that hung, which is before the last progress.
        targets.hold(f"{name}, seconds", time.monotonic() - starts[-1], high=15)
targets.exit()
