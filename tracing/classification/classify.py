"""Labels stacks by applying the rules in rules.py.

A stack is the name of the running task, and then its frames from the root to the leaf. A frame is
the text `function [origin]`, where the origin is a file or the kernel. A label is a category of CPU
time, such as `tun-io`, or a part of one, such as `crypto/encrypt`. A stack is read from its root.
At each frame, the first rule that matches the function, the origin and the label so far (`under`)
sets a new label. `INFERRED` is the prefix of a name that was guessed without a symbol.
`PEER_RECEIVE` is the kernel function that receives from a veth or a tap device, and `ovpn_net_xmit`
is where DCO sends.
"""

import re
from functools import lru_cache, reduce

from tracing.classification import rules
from tracing.stacks import INFERRED, Frames, split_frame

ROOT_LABEL = "openvpn"


@lru_cache(maxsize=1 << 16)
def label_after(label: str, frame: str) -> str:
    """Returns the label of a stack that had `label` so far and goes on with `frame`."""
    function, origin = split_frame(frame)
    function = function.removeprefix(INFERRED)
    for rule in rules.RULES:
        if (
            re.fullmatch(rule.under, label)
            and re.fullmatch(rule.origin, origin)
            and re.fullmatch(rule.function, function)
        ):
            return rule.label
    return label


@lru_cache(maxsize=1 << 11)
def label_of(frames: Frames) -> str:
    """Returns the label of a whole stack, such as `tun-io` or `crypto/encrypt`."""
    return reduce(label_after, frames, ROOT_LABEL)


def category_of(label: str) -> str:
    return label.partition("/")[0]


@lru_cache(maxsize=1 << 16)
def _starts_tunnel_work(frame: str, on_own_core: bool, kernel_work: str) -> bool:
    """Returns whether the frame is one of the tunnel's own kernel functions, or a network softirq
    on a core that carries only its traffic."""
    function, _ = split_frame(frame)
    return bool(
        (kernel_work and re.fullmatch(kernel_work, function))
        or (on_own_core and re.fullmatch(rules.NETWORK_SOFTIRQ, function))
    )


def tunnel_work(kernel_frames: Frames, on_own_core: bool, kernel_work: str) -> Frames:
    """Returns the part of another task's kernel stack that works for the tunnel, if any.

    `on_own_core` says whether the core carries only this tunnel's traffic. `kernel_work` is a
    pattern for the kernel functions that belong to the tunnel.
    """
    for depth, frame in enumerate(kernel_frames):
        if _starts_tunnel_work(frame, on_own_core, kernel_work):
            return kernel_frames[depth:]
    return ()


def receiving(frames: Frames) -> Frames:
    """Returns the part of a stack that receives a packet from one of the lab's links, if any."""
    start = f"{rules.PEER_RECEIVE} ["
    return next((frames[at:] for at, frame in enumerate(frames) if frame.startswith(start)), ())


def is_hosts_work(kernel_frames: Frames) -> bool:
    """Returns whether the host behind a server is receiving. Only that host is on a bridge."""
    return any(re.match(rules.BRIDGE, frame) for frame in receiving(kernel_frames))


def steers_to_another_core(frames: Frames) -> bool:
    """Returns whether the stack tells another core that it has packets to receive (RPS)."""
    return any(re.fullmatch(rules.STEERING, split_frame(frame)[0]) for frame in frames)


def is_peer_receive(frames: Frames) -> bool:
    """Returns whether the stack is the other end's receive path, run inside this end's send."""
    label, sending = ROOT_LABEL, False
    for frame in frames:
        label = label_after(label, frame)
        sending = sending or label in ("socket-io", "crypto/encrypt") or "ovpn_net_xmit" in frame
        if sending and frame.startswith(f"{rules.PEER_RECEIVE} ["):
            return True
    return False


def is_senders_work(kernel_frames: Frames) -> bool:
    """Returns whether a kernel stack works for the end that sends the payload.

    The innermost frame that belongs to the sender or to the receiver decides. A stack with no such
    frame counts as the sender's.
    """
    for function, _ in map(split_frame, reversed(kernel_frames)):
        if re.fullmatch(rules.RECEIVERS_WORK, function):
            return False
        if re.fullmatch(rules.SENDERS_WORK, function):
            break
    return True
