import socket

import pytest

from stepjudge.validator import admin, pauses
from stepjudge.validator.standings import current_season
from tests.tui.competition import passed, rejected
from tests.tui.viewer import in_event_loop, watching


@pytest.mark.parametrize("size", [(80, 24), (170, 45)])
@in_event_loop
async def test_everything_is_in_sight(competition, size):
    competition.score("miner-1", 40, strategy='"ddp"')
    best = competition.score("miner-2", 50, strategy='{"dp_size": 2, "pp_size": 2}')
    competition.score("miner-3", 50.2, strategy='{"tp_size": 2, "cp_size": 2}')
    competition.submit("miner-4")
    competition.judge(rejected())
    competition.submit("miner-5")
    competition.submit("miner-6")
    competition.claim("warmup")
    async with watching(competition.url, size) as viewer:
        await viewer.sees(
            "Top MFU MFU to beat Threshold Crown",
            r"50.00% 62.\d\d% 2\d.\d\d% ♛ miner-2 6 \(6 in 24 h\)",
            "50.20% ┤.*█",
            "40.00% ┤",
            r"running miner-5 \(warmup\)",
            "1 waiting, 1 running",
            "3 finished, 1 failed",
            f"♛ 1 miner-2 50.00% 2×1×2 2 {best}",
            " 2 miner-3 50.20% 1×2×1 cp 2 ",
            " 3 miner-1 40.00% 4×1×1 ",
            "miner-6 queued —",
            "miner-5 evaluating —",
            "miner-4 rejected — weight_mismatch",
            "q Quit",
        )


@in_event_loop
async def test_hosts_show_their_state_and_their_job(competition):
    competition.add_host("first", hardware="Xeon", link_bytes_per_second=25e6)
    competition.add_host("second", "[red]It is \x1b[2Jslow.", hardware="[b]Atom")
    running = competition.submit("miner-1")
    competition.claim("warm-up")
    async with watching(competition.url) as viewer:
        await viewer.sees(
            rf"host-1 running {running} miner-1 \(warm-up\) 25.0 MB/s Xeon",
            r"host-2 out \[red\]It is \\x1b\[2Jslow. — \[b\]Atom",
        )
        await viewer.press("tab", "tab", "j", "enter", "k", "enter")
        await viewer.sees(f"submission {running}")
        await viewer.press("escape")
        await viewer.sees("Leaderboard")


@in_event_loop
async def test_an_empty_competition_has_no_figures(unopened):
    async with watching(unopened.url) as viewer:
        await viewer.sees("hasn't opened", "daemon offline", "— — — — 0 ", "No scores yet")
        assert "%" not in viewer.text
        await viewer.press("j", "enter", "c", "tab", "k", "enter", "escape")
        unopened.open()
        await viewer.press("r")
        await viewer.sees("season 1", "— — 1.00% —", "Nothing is ranked", "Nothing has been")
        assert "0.00" not in viewer.text


@in_event_loop
async def test_a_real_zero_is_a_figure(competition):
    competition.open(evaluation_runs=1)
    competition.submit("miner-1")
    competition.judge(passed(0.001))
    competition.play_matches()
    competition.submit("miner-2")
    competition.judge(passed(0.0))
    competition.submit("miner-3")
    async with watching(competition.url) as viewer:
        await viewer.sees(
            "0.00% 0.00% 1.00% ♛ miner-1",
            "0.00% ┤",
            " 2 miner-2 0.00%",
            "miner-2 finished 0.00%",
            "miner-3 queued —",
        )


@in_event_loop
async def test_nobody_is_crowned_until_the_first_audit_has_passed(competition):
    first = competition.submit("miner-1")
    competition.judge(passed(40), passed(40))
    async with watching(competition.url) as viewer:
        await viewer.sees("40.00% — 1.00% nobody yet", f"Audit pending: {first}", " 1 miner-1 40")
        assert "♛" not in viewer.text
        await viewer.press("enter")
        await viewer.sees("Title match due for its audit, with no holder to beat")
        competition.play_matches()
        await viewer.press("r")
        await viewer.sees("♛ held by this file", "Title match won", "3 audit 40.00% .* passed host")
        await viewer.press("escape", "r")
        await viewer.sees("40.00% 40.40% 1.00% ♛ miner-1", "♛ 1 miner-1")


@in_event_loop
async def test_holds_disqualifications_reruns_and_the_daemon(competition):
    competition.score("miner-1", 40)
    cheat = competition.score("miner-2", 80)
    with competition.store.writing() as session:
        admin.disqualify(session, cheat, "A reason.")
    competition.submit("miner-3")
    competition.judge(passed(70, flags=["A flag."]), passed(70))
    challenger = competition.submit("miner-4")
    competition.judge(passed(41), passed(45))
    async with watching(competition.url) as viewer:
        await viewer.sees(
            f"Title match pending: {challenger}",
            "♛ 1 miner-1",
            "miner-2 disqualified 80.00%",
            "miner-3 held 70.00%",
            "● idle",
        )
        with competition.store.writing() as session:
            pauses.pause(session, "New GPUs", False, current_season(session).opened_at)
        await viewer.press("r")
        await viewer.sees("● paused New GPUs")
        with competition.store.writing() as session:
            current_season(session).heartbeat_at = None
        await viewer.press("r")
        await viewer.sees("daemon offline")


@in_event_loop
async def test_it_refreshes_by_itself_and_keeps_its_place(competition):
    entries = [competition.score(f"miner-{n}", 50 - n) for n in range(10)]
    async with watching(competition.url, interval=0.2) as viewer:
        await viewer.sees("♛ 1 miner-0")
        await viewer.press(*"j" * 7, "down", "down", "k", "up")
        await viewer.sees(" 10 miner-9")
        table = viewer.app.focused
        top = table.scroll_y
        assert table.selected == entries[7] and top > 0
        competition.score("newcomer", 60)
        await viewer.sees("♛ newcomer", " 9 miner-7")
        assert (viewer.app.focused, table.selected, table.scroll_y) == (table, entries[7], top)


@in_event_loop
async def test_an_unreachable_server_shows_as_that_until_it_is_back(competition):
    competition.score("miner-1", 40)
    competition.stop()
    async with watching(competition.url, interval=0.1) as viewer:
        await viewer.sees("Server unreachable", "no data", competition.url)
        assert "MFU" not in viewer.text and "%" not in viewer.text
        await viewer.press("j", "tab", "enter", "c", "r")
        competition.serve()
        await viewer.sees("♛ 1 miner-1", "updated")
        assert "unreachable" not in viewer.text

        competition.stop()
        await viewer.sees("Server unreachable. What is below is from", "STALE")
        assert "updated" not in viewer.text
        await viewer.press("enter")
        await viewer.sees("Server unreachable", "no data", "esc Back")
        competition.serve()
        await viewer.sees("40.00% MFU", "updated")
        await viewer.press("escape")
        await viewer.sees("♛ 1 miner-1", "updated")
        assert "STALE" not in viewer.text


@in_event_loop
async def test_a_wrong_key_shows_as_that(competition, monkeypatch):
    competition.app.state.api_key = "right"
    monkeypatch.setenv("STEPJUDGE_API_KEY", "wrong")
    async with watching(competition.url) as viewer:
        await viewer.sees("API key missing or wrong", "STEPJUDGE_API_KEY")
        assert "MFU" not in viewer.text
        competition.app.state.api_key = "wrong"
        await viewer.press("r")
        await viewer.sees("Top MFU")


@in_event_loop
async def test_keys_work_while_the_server_hangs():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with watching(f"http://127.0.0.1:{silent.getsockname()[1]}") as viewer:
            await viewer.sees("connecting")
            await viewer.press("r", "q")
            assert viewer.app.return_code == 0
