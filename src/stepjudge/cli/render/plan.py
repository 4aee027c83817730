"""What `stepjudge plan` shows."""

from typing import Any

from rich.console import Console

from stepjudge.cli.render.estimate import amount
from stepjudge.cli.render.tables import bar, literal, new_table
from stepjudge.planner.plan import Placed, Plan, Race, crossover

_LEADERS = 5


def plan_as_json(plan: Plan) -> dict[str, Any]:
    races = plan.races()
    return {
        "estimate": True,
        "layouts": [
            {
                "strategy": each.candidate.strategy,
                "schedule": each.candidate.schedule,
                "micro_batch_rows": each.candidate.rows,
                "recomputes": each.candidate.recomputes,
                "peak_bytes": _peak(each),
                **each.estimate.model_dump(include={"fits", "mfu", "seconds", "bound"}),
            }
            for each in plan.layouts
        ],
        "refused": [
            {"strategy": candidate.strategy, "schedule": candidate.schedule, "reason": reason}
            for candidate, reason in plan.refused.items()
        ],
        "links": [{"link": str(r.link), "pipeline": r.pipeline, "fsdp": r.fsdp} for r in races],
        "crossover_bits_per_second": crossover(races),
    }


def print_plan(plan: Plan) -> None:
    """The first few, and then each other layout at its best."""
    console, seen = Console(highlight=False), set()
    table = new_table(">#", "layout", ">MFU", "", ">memory", "bound by")
    most = max((each.estimate.mfu for each in plan.layouts if each.estimate.fits), default=0)
    for place, each in enumerate(plan.layouts, 1):
        result, memory = each.estimate, f"{amount(_peak(each))}B"
        if place <= _LEADERS or each.candidate.layout not in seen:
            speed = (
                (f"{result.mfu:.1f}%", bar(result.mfu / most, 8, "green")) if result.fits else ()
            )
            cells = (*speed, memory, result.bound) if speed else ("", "", memory, "doesn't fit")
            table.add_row(str(place), str(each.candidate), *cells)
        seen.add(each.candidate.layout)
    for first in plan.layouts[:1]:
        where = f"{first.estimate.machine}, over {first.estimate.link}"
        console.print(literal(f"Estimates of {len(plan.layouts)} ways to train on {where}", "bold"))
        console.print(table)
    if races := plan.races():
        _print_races(console, races)
    notes = [f"Left out: {c.layout}, {c.schedule}: {reason}" for c, reason in plan.refused.items()]
    notes += dict.fromkeys(f"Note: {n}" for each in plan.layouts for n in each.estimate.unseen)
    for note in notes:
        console.print(literal(note, "dim"), soft_wrap=True)


def _print_races(console: Console, races: list[Race]) -> None:
    table = new_table("link", ">best pipeline", "", ">FSDP", "")
    most = max(max(race.pipeline, race.fsdp) for race in races)
    for race in reversed(races):
        pipeline = f"{race.pipeline:.1f}%", bar(race.pipeline / most, 16, "green")
        table.add_row(
            str(race.link), *pipeline, f"{race.fsdp:.1f}%", bar(race.fsdp / most, 16, "cyan")
        )
    console.print(table)
    if rate := crossover(races):
        console.print(f"The pipeline overtakes FSDP below about {amount(rate)}bit/s.")
    elif all(race.pipeline > race.fsdp for race in races):
        console.print("The pipeline leads on all these links.")


def _peak(placed: Placed) -> int:
    return max(rank.peak_bytes for rank in placed.estimate.ranks)
