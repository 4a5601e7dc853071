"""perf's DWARF stacks of a tunnel's OpenVPNs, as a second opinion on the lab's."""

import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bench.rig import ROOT
from lab.errors import MeasurementFailed, quote
from lab.machines.channel import wait_until
from lab.machines.machine import Machine

# Written apart from the lab's own rules on purpose. Names alone would not do: libcrypto's entry
# points end in tail calls, which leave no named frame.
_LIBRARY_FRAME = re.compile(
    r"(\S+) \(.*/(libssl|libcrypto|legacy|libmbedtls|libmbedcrypto|libwolfssl)\.so"
)
_INTERRUPT = re.compile(r" asm_(sysvec_|common_interrupt)")


def is_crypto(stack: str) -> bool:
    """Whether OpenVPN is in libcrypto, other than to poll TLS. The leaf comes first."""
    if not (frames := _LIBRARY_FRAME.findall(stack)) or _INTERRUPT.search(stack):
        return False
    function, library = frames[-1]
    is_tls = re.match(r"(wolfSSL_)?(BIO|ERR)_|wolfSSL_(read|write|get_error)", function)
    return library not in ("libssl", "libmbedtls") and not is_tls


@dataclass(frozen=True)
class Recording:
    machine: Machine
    path: str

    def crypto_share(self, pid: int) -> float:
        script = f"perf script -i {self.path} --pid {pid} --no-inline -F pid,ip,sym,dso"
        stacks = self.machine.attempt(script.split(), 600).stdout.strip().split("\n\n")
        if len(stacks) < 1000:
            raise MeasurementFailed(f"perf took only {len(stacks)} stacks of process {pid}.")
        return sum(map(is_crypto, stacks)) / len(stacks)


@contextmanager
def recording(machine: Machine, seconds: int, pids: Collection[int] = ()) -> Iterator[Recording]:
    """With `pids`, on a clock that runs only while they do; without, on each core's clock."""
    clock = f"-F 293 -p {','.join(map(str, pids))}" if pids else "-F 397 -a -D -1"
    path = f"perf-{'tasks' if pids else 'cores'}.data"
    record = f"perf record -N -m 2048 -e cpu-clock --call-graph dwarf {clock} -o {path}"
    with machine.spawn([*record.split(), "sleep", seconds]) as perf:
        if not pids:
            wait_until(lambda: "Events disabled" in perf.stderr or perf.ended, 30)
            gate = [sys.executable, "-m", "bench.perf_gate", str(perf.pid)]
            if (done := machine.attempt(gate, env={"PYTHONPATH": str(ROOT)})).code:
                raise MeasurementFailed(f"Could not start perf:{quote(perf.stderr + done.stderr)}")
        yield Recording(machine, path)
        perf.result(60)
