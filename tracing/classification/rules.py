"""Holds the categories of CPU time, and the rules that put a stack into one of them.

A stack is read from its root to its leaf, and starts with the label `openvpn`. At each frame, the
first rule that matches sets a new label. The label at the leaf is the stack's label. A label is a
category, or `CATEGORY/PART`. The category `openvpn` holds the tunnel's own code, for any kind of
tunnel. An inferred name is matched without its `~`.

To add a category, give it a line in CATEGORIES and a rule in RULES. To add a crypto library, give
it a row in crypto_libraries.py.
"""

from dataclasses import dataclass

from tracing.classification.crypto_libraries import in_any_library


@dataclass(frozen=True)
class Category:
    meaning: str
    colour: str  # from Paul Tol's "light" scheme, which colour-blind readers can tell apart


CATEGORIES = {
    "crypto": Category("the data path's cipher, HMAC and their per-packet set-up", "#EE8866"),
    "control-channel": Category("handshakes, and OpenVPN's polling of TLS", "#FFAABB"),
    "openvpn": Category("the tunnel's own code, and the libc that it calls", "#EEDD88"),
    "tun-io": Category("reading and writing the tun device", "#44BB99"),
    "socket-io": Category("sending and receiving on the tunnel's socket", "#77AADD"),
    "event-wait": Category("poll and epoll, with going to sleep and waking", "#BBCC33"),
    "network-stack": Category("IP, TCP, queueing and drivers, softirqs included", "#99DDFF"),
    "firewall": Category("netfilter: rules, connection tracking and NAT", "#D9A066"),
    "logging": Category("formatting and writing OpenVPN's log and status file", "#A6D8A8"),
    "kernel-other": Category("interrupts, page faults and other system calls", "#C8B8E0"),
}

# These categories hold the rest of a core's time, which is not the tunnel's.
BYSTANDERS = {
    "iperf3": Category("making and taking the test traffic", "#AAAA00"),
    "other": Category("every other task", "#999999"),
    "idle": Category("nothing to do", "#DDDDDD"),
}

CRYPTO_PARTS = {
    "encrypt": "the cipher, with an AEAD's tag",
    "decrypt": "the cipher, with an AEAD's tag",
    "hmac": "the digest of a CBC cipher",
    "setup": "IVs, parameter look-ups and random bytes",
    "other": "calls that do not show their part",
}

# The leaves of stacks with these labels show which implementation of the cipher runs.
IN_THE_CIPHER = ("crypto", "crypto/encrypt", "crypto/decrypt")


@dataclass(frozen=True)
class Rule:
    """A frame that matches all three patterns gives its stack `label`. Each pattern is a regular
    expression that must match the whole text."""

    label: str
    function: str = ".*"  # the name of the frame's function
    origin: str = ".*"  # a file's name, `kernel`, or `kernel:MODULE`
    under: str = ".*"  # the label that the stack has so far


# These match the names of the shared libraries that hold ciphers, and of those that hold only TLS.
CRYPTO_LIBRARIES = in_any_library(lambda row: row.crypto_files)
TLS_LIBRARIES = in_any_library(lambda row: row.tls_files)

_KERNEL = "kernel.*"
_USER = "(?!kernel).*"
_KERNEL_CHACHA20_POLY1305 = r"_*(chacha|poly1305).*"
_GO_SCHEDULER = (
    r"runtime\.(schedule|park_m|gopark|goready|ready|wakep|netpoll|sysmon|futex\w*|usleep|osyield)"
)
_OWN_CODE = "openvpn(/(outgoing|incoming))?"
_NO_CRYPTO_PART_YET = f"{_OWN_CODE}|crypto"
_SYSTEM_CALL = "(__(x64|ia32|arm64|se|do)_(compat_)?sys|__sys|ksys|sys)_"

_TLS = in_any_library(lambda row: row.tls)
_ENCRYPT = in_any_library(lambda row: row.encrypt)
_DECRYPT = in_any_library(lambda row: row.decrypt)
_HMAC = in_any_library(lambda row: row.hmac)
_SETUP = in_any_library(lambda row: row.setup)
_HMAC_INSIDE_LIBRARY = in_any_library(lambda row: row.hmac_inside_library)
_SETUP_INSIDE_LIBRARY = in_any_library(lambda row: row.setup_inside_library)
_ENCRYPT_OR_DECRYPT = in_any_library(lambda row: row.encrypt_or_decrypt)
_OTHER_CRYPTO = in_any_library(lambda row: row.other_crypto)
_OTHER_TLS = in_any_library(lambda row: row.other_tls)

# Another task's stack counts for the tunnel from the first frame that is a network softirq, or one
# of the tunnel's own kernel functions. Network softirqs count only on cores that the lab gave to
# the tunnel, because on other cores they may handle any traffic.
NETWORK_SOFTIRQ = (
    r"net_[rt]x_action|tcp_(write|delack)_timer|tcp_tasklet_func|tcp_tsq_workfn"
    r"|tcp_(pace|compressed_ack)_kick|napi_threaded_poll(_loop)?"
)
DCO_WORK = r"ovpn_.*"
WIREGUARD_WORK = r"wg_.*"

# On a core that both ends share, the innermost of these frames tells which end a stack works for.
# Only the decryption of acknowledgements is charged to the wrong end.
SENDERS_WORK = r"tcp_write_xmit|tcp_ack|(tcp|udp)_sendmsg|wg_packet_(encrypt|tx)_worker"
RECEIVERS_WORK = (
    r"net_rx_action|_*tcp_send_ack|(tcp|udp)_recvmsg|tcp_(delack_timer|compressed_ack_kick)"
    r"|napi_threaded_poll(_loop)?|wg_packet_decrypt_worker"
)

# Every architecture leaves an interrupt through these functions, so they show an interrupt even if
# the frame of its entry point was lost.
INTERRUPT_EXIT = r"_*irq_exit(_rcu)?"

# These are the entry points of interrupts in Linux 5.7 and later. The entry points of x86's FRED
# are left out, because system calls pass through them too.
INTERRUPT_ENTRY = "|".join(
    (
        r"(asm_|fred_)?sysvec_.*|(asm_)?(common|spurious)_interrupt|fred_extint",  # x86
        r"(smp_)?(apic_timer|reschedule|call_function(_single)?|irq_work)_interrupt",  # in 5.7
        r"do_IRQ|ret_from_intr|(hyperv|hv_stimer0)_callback_vector",  # in 5.7
        r".*xen_(do_)?hypervisor_callback",
        r"el[01](t_(32|64)|h_64)_(irq|fiq)(_handler)?|el[01]_interrupt",  # aarch64, from 5.14
        r"el[01]_(irq|fiq)(_naked|_compat)?",  # aarch64, before that
        r"__irq_(svc|usr)",  # armv7
        INTERRUPT_EXIT,
    )
)

# This frame receives from a veth or a steered tap. Without steering, or on a core that both ends
# share, it is the other end's work when it stands under a send.
PEER_RECEIVE = "process_backlog"
BRIDGE = r"br_(handle_frame|pass_frame_up|netif_receive_skb)"
STEERING = "net_rps_send_ipi|net_rps_action_and_irq_enable|smp_call_function_single_async"

# The label of the time in a firewall's rules, without connection tracking and NAT.
FIREWALL_RULES = "firewall/rules"
FRAGMENTING = r"ip_do_fragment|ip6_fragment"

# OpenVPN formats a message's arguments before it calls `x_msg`. libc's functions show that work
# in a program whose own functions have no names.
_LOGGING = (
    r"x_msg\w*|protocol_dump|print_(link_socket|sockaddr|openvpn_sockaddr)\w*|buf_printf"
    r"|_*v?(sn|f)?printf\w*|_*v?syslog\w*|_*(IO_)?(fflush|fputc|putc(har)?)"
)

RULES = (
    Rule("logging", _LOGGING, _USER, under=_OWN_CODE),
    # The first call into the crypto library decides. Time in libcrypto alone is not crypto:
    # OpenVPN polls its TLS session through BIO_read and ERR_clear_error.
    Rule("control-channel", origin=TLS_LIBRARIES, under=_OWN_CODE),
    Rule("control-channel", f"{_TLS}|tls_multi_process", _USER, under=_OWN_CODE),
    Rule("crypto/encrypt", _ENCRYPT, under=_NO_CRYPTO_PART_YET),
    Rule("crypto/decrypt", _DECRYPT, under=_NO_CRYPTO_PART_YET),
    Rule("crypto/hmac", _HMAC, _USER, under=_NO_CRYPTO_PART_YET),
    Rule("crypto/setup", _SETUP, _USER, under=_NO_CRYPTO_PART_YET),
    # If a public function ended in a tail call, the library's inner functions tell the part.
    Rule("crypto/hmac", _HMAC_INSIDE_LIBRARY, CRYPTO_LIBRARIES, under=_NO_CRYPTO_PART_YET),
    Rule("crypto/setup", _SETUP_INSIDE_LIBRARY, CRYPTO_LIBRARIES, under=_NO_CRYPTO_PART_YET),
    # If the library's functions do not tell the direction, OpenVPN's do, provided they have names.
    Rule("openvpn/outgoing", r"openvpn_encrypt\w*|encrypt_sign", _USER, under="openvpn"),
    Rule("openvpn/incoming", r"openvpn_decrypt\w*", _USER, under="openvpn"),
    Rule("crypto/encrypt", _ENCRYPT_OR_DECRYPT, under="openvpn/outgoing"),
    Rule("crypto/decrypt", _ENCRYPT_OR_DECRYPT, under="openvpn/incoming"),
    Rule("crypto", f"{_ENCRYPT_OR_DECRYPT}|{_OTHER_CRYPTO}", _USER, under=_OWN_CODE),
    Rule("control-channel", _OTHER_TLS, _USER, under=_OWN_CODE),
    Rule("crypto", origin=CRYPTO_LIBRARIES, under=_OWN_CODE),
    # wireguard-go's handshakes call the same crypto routines as its data path does.
    Rule("control-channel", r".*\.(RoutineHandshake|SendHandshake\w+)", _USER, under="openvpn"),
    Rule("event-wait", _GO_SCHEDULER, _USER, under="openvpn"),
    # OpenVPN reads and writes only the tun device; it sends and receives on sockets.
    Rule("tun-io", r"_*(libc_)?(read|write)v?(_chk)?", _USER, under="openvpn"),
    Rule("socket-io", r"_*(libc_)?(send|recv)(to|from|m?msg)?(_chk|64)?", _USER, under="openvpn"),
    Rule("event-wait", r"_*(p?poll|p?select|epoll_.*)(_chk|64)?", _USER, under="openvpn"),
    # An interrupt is not the work of the code that it interrupts.
    Rule("kernel-other", INTERRUPT_ENTRY, _KERNEL),
    # These rules cover data channel offload (DCO), which is the ovpn module.
    Rule("crypto/encrypt", "ovpn_aead_encrypt", _KERNEL),
    Rule("crypto/decrypt", "ovpn_aead_decrypt", _KERNEL),
    Rule("openvpn", DCO_WORK, _KERNEL),
    # These rules cover the kernel's WireGuard. The same function encrypts and decrypts there, so
    # the worker that calls it tells the direction.
    Rule("control-channel", r"wg_(noise_handshake|cookie|packet_handshake)_.*", _KERNEL),
    Rule("openvpn/encrypting", "wg_packet_encrypt_worker", _KERNEL),
    Rule("openvpn/decrypting", "wg_packet_decrypt_worker", _KERNEL),
    Rule("crypto/encrypt", _KERNEL_CHACHA20_POLY1305, _KERNEL, under="openvpn/encrypting"),
    Rule("crypto/decrypt", _KERNEL_CHACHA20_POLY1305, _KERNEL, under="openvpn/decrypting"),
    Rule("openvpn", WIREGUARD_WORK, _KERNEL, under="network-stack|kernel-other|openvpn"),
    Rule("network-stack", "skb_cow_data", _KERNEL, under="crypto/.*"),
    Rule(
        "network-stack",
        NETWORK_SOFTIRQ + r"|netif_(rx|receive_skb).*|ip6?_(send_skb|local_out|output|xmit)"
        r"|_*ip_queue_xmit|udp_tunnel6?_xmit_skb|tcp_(write_xmit|send_ack|v[46]_do_rcv)"
        r"|__tcp_send_ack|gro_cells_receive|__skb_gso_segment",
        _KERNEL,
    ),
    Rule(FIREWALL_RULES, r"nft_do_chain\w*|ip6?t_do_table", _KERNEL),
    Rule("firewall", r"nf_hook_slow\w*|nf_conntrack_in", _KERNEL),
    # If the user stack did not show which system call this is, the kernel's frames do.
    Rule("tun-io", _SYSTEM_CALL + "(read|write)v?|tun_chr_.*_iter", _KERNEL, under="kernel-other"),
    Rule("socket-io", _SYSTEM_CALL + "(send|recv).*", _KERNEL, under="kernel-other"),
    Rule("event-wait", _SYSTEM_CALL + "(p?poll|p?select|epoll).*", _KERNEL, under="kernel-other"),
    Rule("kernel-other", r"(pipe|tty|sock|\w+_file)_(read|write)(_iter)?", _KERNEL, under="tun-io"),
    Rule("kernel-other", origin=_KERNEL, under=_OWN_CODE),
)
