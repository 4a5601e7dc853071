"""ovpnlab doctor and ovpnlab clean"""

from lab.cli.options import Json


def doctor(json: Json = False) -> None:
    """Say what this machine can and cannot do, with the fix for each.

    Exits 3 if it cannot measure at all. Example: ovpnlab doctor
    """
    from rich.table import Table
    from rich.text import Text

    from analysis.result import now
    from lab.cli.answer import answer
    from lab.doctor import Diagnosis, check_this_machine
    from lab.errors import Unsupported
    from lab.progress import Progress
    from lab.workshop import Workshop

    with Workshop(Progress()) as workshop:
        diagnosis = Diagnosis(started_at=now(), checks=list(check_this_machine(workshop)))
    table = Table.grid(padding=(0, 2))
    for check in diagnosis.checks:
        colour = "green" if check.status == "yes" else "red" if check.essential else "yellow"
        table.add_row(Text(check.status, colour), Text(check.name, "bold"), Text(check.detail))
    table.columns[1].no_wrap = True
    answer(diagnosis, table, json)
    if not diagnosis.usable:
        raise Unsupported("Nothing can be measured here until the first `no` above is mended.")


def clean() -> None:
    """Empty the lab's cache of programs, guest images and symbols. Results stay.

    Example: ovpnlab clean
    """
    from lab import cache

    print(f"Freed {cache.sweep() / 1e6:,.0f} MB in {cache.cache_root()}.")
