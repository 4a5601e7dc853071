"""Charges a sample that was delayed by disabled interrupts to the code that disabled them.

A timer cannot interrupt the kernel while interrupts are off, and on Arm neither can the cycle
counter. The sample then lands in the function that turns them on again, which does almost no work
itself. Removing that function leaves a stack that ends in its caller, which ran with interrupts
off.

A stack is the name of the running task, and then its frames from the root to the leaf. A frame is
the text `function [origin]`, where the origin is a file or the kernel.
"""

import re
from functools import lru_cache

from tracing import stacks
from tracing.classification import rules
from tracing.stacks import Frames, Stacks
from tracing.unwinding.binary import Binary

# The kernel leaves a system call with interrupts off, so these samples land in the program.
SYSTEM_CALL_RETURN = stacks.frame(f"{stacks.INFERRED}return from system call", stacks.KERNEL)

_SYSTEM_CALLS = {
    "x86_64": (b"\x0f\x05",),  # syscall
    "aarch64": (b"\x01\x00\x00\xd4",),  # svc #0
    "armv7": (b"\x00\x00\x00\xef", b"\x00\xdf"),  # the same in Arm code, and in Thumb
}

_TURNS_INTERRUPTS_ON = (
    r"_*raw_(spin|read|write|res_spin|spin_rq)_unlock_irq(restore)?"
    r"|finish_(task|lock)_switch"
    r"|(arch_local|native|pv_native|xen)_(irq_(enable|restore)|restore_fl)(_direct)?"
    r"|local_daif_(restore|inherit)"
    # These lead from a hardware interrupt to the softirqs, which begin by turning interrupts on.
    r"|handle_softirqs|_+do_softirq|invoke_softirq|do_softirq_own_stack"
    r"|call_on_irq_stack|call_with_stack|asm_call_(irq_)?on_stack"
    rf"|{rules.INTERRUPT_EXIT}"
)


@lru_cache(maxsize=1 << 16)
def _is_kernel_function(frame: str, pattern: str) -> bool:
    """Returns whether the frame is in the kernel and its name, less any compiler suffix,
    matches."""
    function, origin = stacks.split_frame(frame)
    return origin.startswith(stacks.KERNEL) and bool(
        re.fullmatch(pattern, stacks.source_name(function))
    )


def without_irq_enable_frames(frames: Frames) -> Frames:
    """Returns the stack without the frames at its leaf that only turned interrupts on. The stack's
    category stays the same."""
    end = len(frames)
    while (
        end > 1
        and _is_kernel_function(frames[end - 1], _TURNS_INTERRUPTS_ON)
        and _is_kernel_function(frames[end - 2], ".*")
    ):
        # Where an interrupt's entry left no frame, only its exit shows that it was an interrupt.
        if _is_kernel_function(frames[end - 1], rules.INTERRUPT_EXIT) and not any(
            _is_kernel_function(frame, rules.INTERRUPT_ENTRY)
            for frame in frames[max(end - 4, 0) : end - 1]
        ):
            break
        end -= 1
    return frames[:end]


def stacks_without_irq_enable_frames(found: Stacks) -> Stacks:
    """Applies `without_irq_enable_frames` to every stack, which earlier releases did not do before
    they stored them."""
    charged = Stacks()
    for (core, frames), count in found.items():
        charged[core, without_irq_enable_frames(frames)] += count
    return charged


def follows_system_call(binary: Binary, address: int) -> bool:
    """Returns whether `address` is the instruction right after a system call instruction."""
    codes = _SYSTEM_CALLS[binary.architecture.name]
    return any(binary.elf.read(address - len(code), len(code)) == code for code in codes)
