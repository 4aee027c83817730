"""What `stepjudge estimate` shows."""

from rich.console import Console

from stepjudge.cli.render.tables import literal, new_table
from stepjudge.cli.render.timeline import print_profile
from stepjudge.contract.source import Source
from stepjudge.planner.estimate import Estimate

_CAUSES = {"compute": "compute", "bubble": "the bubble", "link": "the link"}


def print_estimate(source: Source, result: Estimate) -> None:
    console = Console(highlight=False)

    def say(text: str, style: str = "") -> None:
        console.print(literal(text, style), soft_wrap=True)

    rate = f" at {amount(per_second)}B/s" if (per_second := result.link_bytes_per_second) else ""
    say(f"An estimate for {source.name} on {result.machine}, over {result.link}{rate}", "bold")
    table = new_table(">rank", ">peak memory", ">at line", ">sent", ">FLOPs", ">memory traffic")
    for rank in result.ranks:
        peak, sent, traffic = (
            f"{amount(n)}B" for n in (rank.peak_bytes, rank.sent_bytes, rank.traffic_bytes)
        )
        line = str(rank.peak_line or "")
        table.add_row(str(rank.rank), peak, line, sent, amount(rank.flops), traffic)
    console.print(table)
    if result.timeline:
        say("The first steps:")
        print_profile(console, result.timeline)
        console.print()

    fullest = max(result.ranks, key=lambda rank: rank.peak_bytes)
    need = f"rank {fullest.rank} needs {amount(fullest.peak_bytes)}B"
    verdict, style = ("It fits", "green") if result.fits else ("It doesn't fit", "red")
    say(f"{verdict}: {need} of the {amount(result.usable_bytes)}B that tensors can have.", style)
    for text in source.text.split("\n")[fullest.peak_line - 1 :][:1] if fullest.peak_line else ():
        say(f"  {source.name}:{fullest.peak_line}: {text.strip()[:200]}")
    say(
        f"MFU is about {result.mfu:.1f}%, in {result.seconds:.1f} s. "
        f"Its matrix products alone would allow {result.mfu_ceiling:.0f}%.",
        "bold",
    )
    if result.min_mfu and result.mfu < result.min_mfu:
        say(f"This benchmark rejects a file whose MFU is below {result.min_mfu:g}%.", "red")
    parts = (f"{_CAUSES[cause]} {s:.1f} s" for cause, s in result.seconds_by_cause.items())
    say(f"It is bound by {_CAUSES[result.bound]}: {', '.join(parts)}.")
    for note in result.unseen:
        say(f"Note: {note}", "dim")


def amount(number: float) -> str:
    """Three digits and a decimal prefix."""
    power = min(6, (len(str(round(number))) - 1) // 3)
    return f"{number / 1000**power:.3g} {' kMGTPE'[power].strip()}".replace("1e+03", "1000")
