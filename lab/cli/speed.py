"""Parses the flags of `ovpnlab speed`.

The tools are the benchmarks of OpenSSL and BoringSSL, and per-packet, the lab's own. `store.claim`
reserves the output folder: the one given, or else a new one under results/. `deferred` holds any
failure of the measurement. It is raised last, after what was measured has been saved and shown.
"""

import re
from typing import Annotated

import typer

from lab.cli.command import given_keys
from lab.cli.options import (
    Json,
    Out,
    command_line,
    repeatable_option,
    split_values,
)
from scenarios.errors import InvalidInput

_TOOLS = ("openssl", "boringssl", "per-packet")
_LARGEST_BLOCK_BYTES = 65536


def speed(
    context: typer.Context,
    cipher: Annotated[
        list[str] | None,
        repeatable_option("NAME", "A cipher to use in place of each tool's usual ones"),
    ] = None,
    cpu: Annotated[
        list[str] | None, repeatable_option("CPU", "host, noaes, a board or a QEMU model")
    ] = None,
    block_bytes: Annotated[
        list[str] | None, repeatable_option("BYTES", "How many bytes to encrypt at a time")
    ] = None,
    tool: Annotated[
        list[str] | None,
        repeatable_option("|".join(_TOOLS), "The benchmark to run; all by default"),
    ] = None,
    tunnel: Annotated[
        bool, typer.Option("--tunnel", help="Measure one tunnel, and predict the others from it.")
    ] = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Benchmark ciphers alone, and predict a tunnel from that.

    --repeats is 3 by default. --duration applies only to the tunnel.

    Example: ovpnlab speed --cpu host --cpu noaes --tool per-packet --tunnel
    """
    from analysis.formats import store
    from scenarios.parse import parse_scenario, parse_value

    keys = given_keys(context)
    sizes = split_values("block-bytes", block_bytes)
    if wrong := [
        s
        for s in sizes
        if not re.fullmatch(r"[0-9]{1,5}", s) or not 0 < int(s) <= _LARGEST_BLOCK_BYTES
    ]:
        raise InvalidInput(f"block_bytes should be 1 to {_LARGEST_BLOCK_BYTES}, not {wrong[0]!r}.")
    ciphers = [parse_value("cipher", name) for name in split_values("cipher", cipher)]
    if "NONE" in ciphers:
        raise InvalidInput("The cipher none has nothing to benchmark. `ovpnlab run` measures it.")
    cpus, tools = split_values("cpu", cpu) or ["host"], split_values("tool", tool, _TOOLS)
    scenarios = {name: parse_scenario({**keys, "cpu": name}) for name in cpus}
    if len({scenario.clock for scenario in scenarios.values()}) > 1:
        raise InvalidInput("These CPUs would run on different clocks. Give one --clock for all.")
    if out:
        store.check_free(out)

    from lab.cli import next_steps
    from lab.cli.answer import print_answer
    from lab.commands.speed import Request, SpeedRun
    from lab.controller.progress import Progress
    from lab.runners.session import Session

    repeats = parse_value("repeats", keys.get("repeats", 3))
    auth = parse_value("auth", keys.get("auth"))
    request = Request(
        scenarios, tools, ciphers, sorted(set(map(int, sizes))), repeats, auth, tunnel
    )
    flags = {"cipher": cipher, "cpu": cpu, "block_bytes": block_bytes, "tool": tool}
    switches = ["--tunnel"] if tunnel else []
    command = command_line("speed", keys, *switches, **flags)
    with Session(Progress()) as session:
        session.refuse_bad_input(scenarios.values())
        session.refuse_bad_input(
            parse_scenario({**keys, "cpu": cpus[0], "cipher": c}) for c in ciphers
        )
        folder = store.claim(out, "speed")
        with SpeedRun(session, request, folder) as run:
            document, report, deferred = run.measure(command)
    print_answer(document, report, json, folder, next_steps.after_speed(document))
    deferred.raise_failure()
