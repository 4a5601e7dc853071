"""Ends one flow's two iperf3s, and checks the lab's count against the receiver's report.

A flow is the payload from one iperf3 to another, and its sink is the end that receives. The lab
counts it from the kernel's counters.
"""

import signal
import time
from dataclasses import dataclass

from analysis.formats.result import Flow
from lab.errors import MeasurementFailed, quote
from lab.machines.channel import poll_until
from lab.machines.machine import Process
from lab.programs import iperf3
from lab.workloads.workload import RunningFlow

_END_SECONDS = 5
_STOP_TRIES = 8


@dataclass(frozen=True)
class Pair:
    sender: Process
    receiver: Process


def _stop_in_a_system_call(process: Process) -> None:
    """Stops iperf3 at a point where it is safe to interrupt.

    iperf3 jumps out of its signal handler to write its report, and crashes if the signal came
    within malloc. If the kernel does not tell where a process stopped, that is left to chance.
    """
    for _ in range(_STOP_TRIES):
        process.signal(signal.SIGSTOP)
        poll_until(lambda: process.ended or process.machine.is_stopped(process.pid), 1, 0.001)
        if not process.machine.text(f"/proc/{process.pid}/syscall").startswith("-1"):
            return
        process.signal(signal.SIGCONT)
        time.sleep(0.002)


def end(pair: Pair) -> iperf3.Transfer:
    """Interrupts both iperf3s, and returns the receiver's report."""
    _stop_in_a_system_call(pair.receiver)
    pair.receiver.signal(signal.SIGINT)
    pair.receiver.signal(signal.SIGCONT)
    if not pair.receiver.wait(_END_SECONDS):
        raise MeasurementFailed("iperf3 hangs: it did not end when it was told to.")
    pair.sender.signal(signal.SIGINT)
    pair.sender.signal(signal.SIGCONT)
    pair.sender.wait(_END_SECONDS)
    report = iperf3.parse_report(pair.receiver.stdout)
    if report.error:
        raise MeasurementFailed(f"iperf3's receiver failed:{quote_error(pair.receiver)}")
    return report


def check_report(flow: RunningFlow, report: iperf3.Transfer, counted_bytes: int) -> None:
    """Raises MeasurementFailed if iperf3 received much less than the lab counted. Its own count
    lacks only what was still in the sockets when it ended."""
    total, unread = max(report.totals, default=0), 2 * iperf3.BLOCK_BYTES * flow.streams
    if not total or total < 0.95 * counted_bytes - unread:
        raise MeasurementFailed(
            f"The {flow.sink.id}'s sockets took {counted_bytes} bytes, but iperf3 reports only "
            f"{total}."
        )
    # TCP's streams are counted at their sockets: newer iperf3s report only whole blocks of them.
    if not flow.is_tcp and report.streams < flow.streams:
        raise MeasurementFailed(
            f"Only {report.streams} of the {flow.streams} streams {flow.direction} carried "
            "anything. Use fewer --streams, or a longer --duration."
        )


def check_rate(flow: RunningFlow, counted: Flow) -> None:
    """Raises MeasurementFailed if iperf3 received far more datagrams than the device counted."""
    if not flow.is_tcp and (counted.iperf3_mbps or 0) > 2 * counted.mbps:
        raise MeasurementFailed(
            f"The {flow.sink.id}'s device counted {counted.mbps:.3g} Mbit/s of datagrams, but "
            f"iperf3 reports {counted.iperf3_mbps:.3g}."
        )


def quote_error(process: Process) -> str:
    error = iperf3.parse_report(process.stdout).error or "it was interrupted"
    return quote(f"{process.stderr}\n{error}", 4)
