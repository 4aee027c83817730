"""What the worst files cost the page, beside an ordinary file of 3,000 lines."""

import time
from datetime import UTC, datetime

from harness import STARTERS, Targets

from stepjudge.api.page.listing import MOST_LINES, compare, highlight
from stepjudge.api.page.rendering import render
from stepjudge.contract.source import MAX_SOURCE_BYTES
from stepjudge.contract.views import SubmissionView

NOW = datetime.now(UTC)
ENTRY = SubmissionView.model_validate(
    dict.fromkeys(("submission_id", "miner_hotkey", "code_hash"), "a")
    | dict.fromkeys(("final_score", "error", "error_code", "error_message", "phase"))
    | dict.fromkeys(("miner_uid", "spec_version", "queue_position", "held", "disqualified"), 0)
    | {"created_at": NOW, "updated_at": NOW, "strategy": {}, "status": "finished"}
)


def seconds(old, new):
    def once():
        start = time.process_time()
        shown = {"code": highlight(new), "diff": compare(old, new), "comparable": True}
        render("entry.html", root="", entry=ENTRY, before=ENTRY, runs=[], **shown)
        return time.process_time() - start

    return min(once() for _ in range(5))


def filled(unit):
    return "", unit * (MAX_SOURCE_BYTES // len(unit))


lines = "".join(path.read_text() for path in sorted(STARTERS.glob("train*.py"))).splitlines()
usual = [f"{line} # {n}" if line else "" for n, line in enumerate(lines * 10)][:MOST_LINES]
changed = [line + "x" * (n % 20 == 0) for n, line in enumerate(usual)]
ordinary = seconds("\n".join(usual), "\n".join(changed))
print(f"ordinary: {1000 * ordinary:.0f} ms")

worst = {
    "every other line changed": ["".join(f"{n}\n{m}{n}\n" for n in range(10_000)) for m in "ab"],
    "few distinct lines": ["".join(f"{n * k % 101}\n" for n in range(20_000)) for k in (1, 7)],
    "blank lines": filled(" \n"),
    "one line of numbers": filled("1,"),
    "open strings": filled("'''\\"),
    "control characters": filled("\x1b"),
}
targets = Targets()
for name, files in worst.items():
    targets.hold(f"{name}, as a multiple", seconds(*files) / ordinary, high=5)
targets.exit()
