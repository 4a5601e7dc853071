"""Does each command find an effect that is known to be there? Noise can fail these, so they are
not tests."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.figure import Figure
from bench.rig import DATA, PROGRAM, ovpnlab
from lab.controller import local

# Large packets let software crypto cost 60% of the speed, which no noisy neighbour does.
_SHORT_NIGHT = DATA / "short-night.toml"


def hidden_aes() -> Iterator[Figure]:
    arms = ovpnlab("compare --vary cpu=host,noaes")["arms"]
    ratio = arms[1]["ratio"]
    yield Figure("with AES hidden: the ratio's upper end", ratio["high"], at_most=1)
    yield Figure("crypto is named as the cause", ": crypto +" in arms[1]["explanation"], at_least=1)
    host, hidden = (
        ovpnlab(f"run --repeats 2 --cpu {cpu}")["ends"]["client"]["profile"]["crypto_share"]
        for cpu in ("host", "noaes")
    )
    yield Figure("the crypto share with AES hidden / with it", hidden / host, None, 2, 7)

    speed = ovpnlab("speed --cpu host,noaes --cipher AES-256-GCM --block-bytes 1350 --tunnel")
    rates = {(row["tool"], row["cpu"], row["operation"]): row["mb_per_s"] for row in speed["rows"]}
    for tool in ("openssl", "boringssl", "per-packet"):
        gain = rates[tool, "host", "encrypt"] / rates[tool, "noaes", "encrypt"]
        yield Figure(f"{tool}: with AES / without", gain, at_least=2)
    predicted = speed["predictions"][1]["tunnel_ratio"]
    yield Figure("the predicted tunnel without AES / with it", predicted, None, 0.5, 0.95)

    chosen = ovpnlab("negotiate --server openvpn --budget 45")["rows"][-1]["ratio"]
    name = "a client without AES that chooses its cipher / one that may not"
    yield Figure(name, chosen["estimate"], (chosen["low"], chosen["high"]), at_least=1)


def regression() -> Iterator[Figure]:
    """Six nights, and then three on which OpenSSL has lost its assembly."""
    with tempfile.TemporaryDirectory() as name:
        folder, real = Path(name), local.which("openvpn")
        for night in range(9):
            mask = "OPENSSL_ia32cap=0:0 OPENSSL_armcap=0" if night > 5 else ""
            (folder / "openvpn").write_text(f'#!/bin/sh\n{mask} exec {real} "$@"\n')
            (folder / "openvpn").chmod(0o755)
            command: list[str | Path] = [
                PROGRAM,
                "nightly",
                _SHORT_NIGHT,
                "--out",
                folder / "nights",
            ]
            local.attempt([*command, "--openvpn", folder / "openvpn"], 300)
        changes = json.loads((folder / "nights/nightly.json").read_text())["history"]["changes"]
    yield Figure("changes found", len(changes), None, 1, 1)
    for change in changes:
        yield Figure("its ratio's upper end", change["ratio"]["high"], at_most=0.9)
        yield Figure("it is laid to crypto", change["category"] == "crypto", at_least=1)
