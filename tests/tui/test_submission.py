import re

from stepjudge.store.models import Miner
from stepjudge.tui.code import highlight
from tests.tui.competition import passed, rejected
from tests.tui.viewer import in_event_loop, watching


@in_event_loop
async def test_runs_median_checks_and_code(competition):
    competition.open(evaluation_runs=3)
    identity = competition.submit("miner-1")
    competition.judge(passed(42), passed(40), passed(41))
    competition.play_matches()
    async with watching(competition.url) as viewer:
        await viewer.sees("♛ 1")
        await viewer.press("enter")
        await viewer.sees(
            f"submission {identity}",
            "miner-1 dp×tp×pp 1×4×1",
            "Score 41.00% MFU, the low median",
            "1 round 1 42.00% 1,234 1.50 s passed host-1 \n",
            "3 round 1 41.00% .* passed ◂ median",
            "Checks of run 1",
            "update 0.00042 ≤ 0.02 pass",
            "1 from types import SimpleNamespace",
        )
        colours = {part.text.strip(): part.style.color for line in viewer.strips for part in line}
        assert colours["from"] != colours["SimpleNamespace"]
        await viewer.press("j")
        await viewer.sees("Checks of run 2", "update 0.0004 ")

        await viewer.press("c")
        await viewer.sees("12 def train")
        assert "Checks" not in viewer.text
        await viewer.press("j", "j", "down", "k")
        await viewer.sees("Code─+\n 3 import torch")
        await viewer.press("c")
        await viewer.sees("Checks of run 2")
        await viewer.press("escape")
        await viewer.sees("Leaderboard")

        await viewer.press("c")
        await viewer.sees("12 def train")
        await viewer.press("q")
        assert viewer.app.return_code == 0


@in_event_loop
async def test_code_is_withheld_until_the_verdict(competition):
    competition.submit("miner-1")
    async with watching(competition.url) as viewer:
        await viewer.sees("miner-1 queued")
        await viewer.press("tab", "enter")
        await viewer.sees("number 1 in the queue", "Score —", "No run has", "code is withheld")
        competition.judge(passed(40), rejected())
        await viewer.press("r")
        await viewer.sees(
            "Status rejected",
            "Reason weight_mismatch: The weights differ",
            "2 round 1 — — — weight_mismatch",
            "update 0.5 ≤ 0.02 FAIL lm_head.weight",
            "from types import",
        )
        assert "median" not in viewer.text


@in_event_loop
async def test_markup_and_escapes_are_shown_as_text(competition):
    hostile, shown = "[/x][b]\x1b[2J\u202e", re.escape(r"[/x][b]\x1b[2J\u202e")
    competition.score("miner-1", 40)
    competition.submit("miner-2", top=f"# {hostile}")
    competition.judge(rejected(f"{hostile}\nScore 99%", subject=hostile))
    competition.submit("miner-3")
    competition.claim(hostile)
    with competition.store.writing() as session:  # A server of another make may allow such names.
        session.get_one(Miner, 1).name = hostile
    async with watching(competition.url, (130, 40)) as viewer:

        async def sees(*patterns):
            await viewer.sees(*patterns)
            assert viewer.text.replace("\n", "").isprintable()

        await sees(f"♛ {shown}", f"♛ 1 {shown}", f"mismatch: {shown}", r"miner-3 \(\[/x\]")
        await viewer.press("enter")
        await sees(f"Miner {shown}")
        await viewer.press("escape", "tab", "j", "enter")
        await sees(f"Reason weight_mismatch: {shown} Score 99%", f"FAIL {shown}")
        await viewer.press("c", "end")
        await sees(f"# {shown}")


def test_a_listing_keeps_every_line_at_its_number():
    assert [line.plain for line in highlight("\n\nif x:\n\ty\n").lines] == [
        "",
        "",
        "if x:",
        "    y",
    ]
    assert len(highlight("").lines) == 1
    assert len(highlight("x = 1\n" * 30_000).lines) == 30_000
    assert highlight("x" * 400_000).width == 400_000
