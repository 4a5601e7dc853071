"""ovpnlab speed and ovpnlab negotiate"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from lab.cli.options import (
    HOST_KEYS,
    Json,
    Keys,
    Out,
    check_budget,
    command_line,
    with_scenario_keys,
)
from scenarios.errors import InvalidInput, nearest

_SPEED_KEYS = ("runner", "arch", "clock", "client_host", "server_host", *HOST_KEYS, "auth")
_TOOLS = ("openssl", "boringssl", "per-packet")
_SERVERS = ("nginx-boringssl", "nginx-openssl", "openvpn")
_MOST_VALUES = 16
_LARGEST_BLOCK_BYTES = 65536


def _listed(name: str, given: list[str] | None, choices: Sequence[str] = ()) -> list[Any]:
    """A flag's values, whether it was repeated or they were parted by commas."""
    values = [word.strip().lower() for text in given or [] for word in text.split(",")]
    if len(values) > _MOST_VALUES:
        raise InvalidInput(f"--{name} takes {_MOST_VALUES} values at most.")
    for value in values:
        if choices and value not in choices:
            raise InvalidInput(
                f"--{name} takes {', '.join(choices)}, not {value!r}.{nearest(value, choices)}"
            )
    return list(dict.fromkeys(values or choices))


def _repeatable(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{meaning}; repeatable.")


@with_scenario_keys((*_SPEED_KEYS, "duration", "repeats"), with_defaults=False)
def speed(
    keys: Keys,
    cipher: Annotated[
        list[str] | None, _repeatable("NAME", "In place of each tool's usual")
    ] = None,
    cpu: Annotated[list[str] | None, _repeatable("CPU", "host, noaes, a board or a model")] = None,
    block_bytes: Annotated[list[str] | None, _repeatable("BYTES", "The size to encrypt")] = None,
    tool: Annotated[list[str] | None, _repeatable("|".join(_TOOLS), "All by default")] = None,
    tunnel: Annotated[
        bool, typer.Option("--tunnel", help="Measure one tunnel, and predict it for the rest.")
    ] = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Benchmark ciphers alone, and predict a tunnel from that.

    --repeats is 3 by default, and --duration is the tunnel's.

    Example: ovpnlab speed --cpu host --cpu noaes --tool per-packet --tunnel
    """
    from analysis.formats import store
    from scenarios.parse import parse_scenario, parse_value

    sizes = _listed("block-bytes", block_bytes)
    if wrong := [
        s
        for s in sizes
        if not re.fullmatch(r"[0-9]{1,5}", s) or not 0 < int(s) <= _LARGEST_BLOCK_BYTES
    ]:
        raise InvalidInput(f"block_bytes should be 1 to {_LARGEST_BLOCK_BYTES}, not {wrong[0]!r}.")
    ciphers = [parse_value("cipher", name) for name in _listed("cipher", cipher)]
    if "NONE" in ciphers:
        raise InvalidInput("The cipher none has nothing to benchmark. `ovpnlab run` measures it.")
    cpus, tools = _listed("cpu", cpu) or ["host"], _listed("tool", tool, _TOOLS)
    scenarios = {name: parse_scenario({**keys, "cpu": name}) for name in cpus}
    if len({scenario.clock for scenario in scenarios.values()}) > 1:
        raise InvalidInput("These CPUs would run on different clocks. Give one --clock for all.")
    if out:
        store.check_free(out)

    from analysis.views.speed_report import show_speed
    from lab.cli.answer import answer
    from lab.commands.speed import Request, SpeedRun
    from lab.progress import Progress
    from lab.session import Session

    repeats = parse_value("repeats", keys.get("repeats", 3))
    auth = parse_value("auth", keys.get("auth"))
    request = Request(
        scenarios, tools, ciphers, sorted(set(map(int, sizes))), repeats, auth, tunnel
    )
    flags = {"cipher": cipher, "cpu": cpu, "block_bytes": block_bytes, "tool": tool}
    command = command_line("speed", keys, *["--tunnel"] * tunnel, **flags)
    with Session(Progress()) as session:
        session.refuse_bad_input(scenarios.values())
        session.refuse_bad_input(
            parse_scenario({**keys, "cpu": cpus[0], "cipher": c}) for c in ciphers
        )
        folder = store.claim(out, "speed")
        with SpeedRun(session, request, folder) as run:
            document, deferred = run.measure(command)
    answer(document, show_speed(document), json, folder)
    deferred.raise_failure()


def negotiate(
    server: Annotated[list[str] | None, _repeatable("|".join(_SERVERS), "All by default")] = None,
    ciphers: Annotated[
        str | None, typer.Option(metavar="STRING", help="Try your own ssl_ciphers string too.")
    ] = None,
    nginx: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Your own nginx, in place of the lab's.")
    ] = None,
    budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="For OpenVPN's throughput; 0 leaves it out.")
    ] = 30,
    out: Out = None,
    json: Json = False,
) -> None:
    """Show which client gets which cipher, under each policy.

    Example: ovpnlab negotiate --server openvpn
    """
    from analysis.formats import store
    from analysis.views.negotiation_report import show_negotiation
    from lab.cli.answer import answer
    from lab.commands.negotiate import Negotiator, check_cipher_string
    from lab.progress import Progress
    from lab.session import Session

    servers = _listed("server", server, _SERVERS)
    own = None if ciphers is None else check_cipher_string(ciphers)
    if budget:
        check_budget(budget)
    if out:
        store.check_free(out)
    command = command_line("negotiate", {}, server=server, ciphers=own, nginx=nginx, budget=budget)
    with Session(Progress()) as session:
        negotiator = Negotiator(session, servers, nginx and nginx.absolute(), own)
        folder = store.claim(out, "negotiate")
        document, deferred = negotiator.run(folder, budget, command)
    answer(document, show_negotiation(document), json, folder)
    deferred.raise_failure()
