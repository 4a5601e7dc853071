"""python -m bench.perf_gate PERF_PID

Runs as root in the lab's PID namespace. `perf record -a` samples on each core's clock, but would
copy every process's stack. This gives its clocks a BPF filter that passes only the processes that
the lab started, and then starts them.
"""

import ctypes
import fcntl
import os
import struct
import sys
import time
from pathlib import Path

from bench.switch import ENABLE, borrow

_SET_BPF = 0x40042408
_PERF_EVENT_PROGRAM = 7
_GET_NS_CURRENT_PID_TGID = 120  # it fails for a task of another namespace
# About 0.4 of perf's period. Clocks that tick together bias a receiver (docs/attribution.md).
_GAP_SECONDS = 0.001


def _program(device: int, inode: int) -> bytes:
    rows = (  # opcode, source and destination register, offset, constant
        (0xB4, 0x01, 0, device),  # w1 = device
        (0xB4, 0x02, 0, inode),  # w2 = inode
        (0xBF, 0xA3, 0, 0),  # r3 = the frame pointer
        (0x07, 0x03, 0, -8 & 0xFFFFFFFF),  # r3 -= 8
        (0xB7, 0x04, 0, 8),  # r4 = 8
        (0x85, 0x00, 0, _GET_NS_CURRENT_PID_TGID),
        (0xBF, 0x01, 0, 0),  # r1 = r0
        (0xB7, 0x00, 0, 1),  # r0 = 1: keep the sample
        (0x15, 0x01, 1, 0),  # if r1 == 0, skip the next
        (0xB7, 0x00, 0, 0),  # r0 = 0: drop it
        (0x95, 0x00, 0, 0),  # return
    )
    return b"".join(struct.pack("<BBhI", *row) for row in rows)


def main(perf: int) -> None:
    namespace = Path("/proc/self/ns/pid").stat()
    code = _program(os.major(namespace.st_dev) << 20 | os.minor(namespace.st_dev), namespace.st_ino)
    load = ctypes.CDLL("libbpf.so").bpf_prog_load
    program = load(
        _PERF_EVENT_PROGRAM, b"ovpnlab_gate", b"Dual MIT/GPL", code, len(code) // 8, None
    )
    if program < 0:
        sys.exit(f"the kernel refused the filter: {os.strerror(-program)}")
    for event in borrow(perf, "perf_event"):
        fcntl.ioctl(event, _SET_BPF, program)
        fcntl.ioctl(event, ENABLE, 0)
        time.sleep(_GAP_SECONDS)


if __name__ == "__main__":
    main(int(sys.argv[1]))
