"""python switch.py traffic|spin|times TRACER_PID RECEIVER_PID SECONDS

Runs as root on the measured machine. It borrows a tracer's clock events and switches them on
and off every 25 ms, far faster than the machine's speed drifts. For each two seconds it prints
two sums, traced and untraced: with `traffic`, the receiver's bytes per second; with `spin`, the
share of the time that interruptions took from this process. With `times` it prints, for each
slice instead, whether the tracer was on, and when the slice began and ended.
"""

import ctypes
import fcntl
import os
import random
import socket
import struct
import sys
import time
from pathlib import Path

_PIDFD_GETFD = 438
ENABLE, DISABLE = 0x2400, 0x2401
_BYTES_RECEIVED_AT = 128  # in struct tcp_info
_SLICE_NS, _PAIRS = 25_000_000, 40
_SHORTEST_GAP_NS, _LONGEST_GAP_NS = 1_500, 1_000_000


def borrow(pid: int, kind: str) -> list[int]:
    process, call = os.pidfd_open(pid), ctypes.CDLL(None).syscall
    links = [path for path in Path(f"/proc/{pid}/fd").iterdir() if kind in str(path.readlink())]
    return [call(_PIDFD_GETFD, process, int(path.name), 0) for path in links]


def traffic(sockets: list[socket.socket]) -> float:
    def received() -> int:
        infos = [each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256) for each in sockets]
        return sum(struct.unpack_from("Q", info, _BYTES_RECEIVED_AT)[0] for info in infos)

    start, before = time.monotonic(), received()
    time.sleep(_SLICE_NS / 1e9)
    return (received() - before) / (time.monotonic() - start)


def spin() -> float:
    clock, lost = time.perf_counter_ns, 0
    last = clock()
    end = last + _SLICE_NS
    while last < end:
        now = clock()
        if _SHORTEST_GAP_NS < now - last < _LONGEST_GAP_NS:
            lost += now - last
        last = now
    return lost / _SLICE_NS / _PAIRS


def main(mode: str, tracer: int, receiver: int, seconds: int) -> None:
    events = borrow(tracer, "perf_event")
    sockets = [socket.socket(fileno=fd) for fd in borrow(receiver, "socket:")] if receiver else []
    sockets = [each for each in sockets if each.type == socket.SOCK_STREAM]
    for _ in range(seconds // 2):
        sums = {ENABLE: 0.0, DISABLE: 0.0}
        for _ in range(_PAIRS):
            for request in random.sample(list(sums), 2):
                for event in events:
                    fcntl.ioctl(event, request, 0)
                if mode == "times":
                    began_ns = time.monotonic_ns()
                    time.sleep(_SLICE_NS / 1e9)
                    print(int(request == ENABLE), began_ns, time.monotonic_ns())
                else:
                    sums[request] += traffic(sockets) if mode == "traffic" else spin()
        if mode != "times":
            print(*sums.values())


if __name__ == "__main__":
    if sys.argv[2] == "ask":  # the tracer needs this process's PID before it can start
        while not (answer := Path(sys.argv[5]).read_text()):
            time.sleep(0.1)
        sys.argv[2] = answer
    main(sys.argv[1], *map(int, sys.argv[2:5]))
