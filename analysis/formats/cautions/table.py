"""Holds the wording of every caution, and the figures that each one invalidates.

Stored documents hold these codes and the names of their values, so neither may change.
"""

from collections.abc import Sequence

from analysis.formats.cautions.row import CautionRow

DISTURBED = "disturbed"

_MAX_CLIENTS_NAMED = 5


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def _disturbed(role: None, clean: int, trials: int, evidence: str, is_cost: bool = False) -> str:
    count = f"Only {clean} of {trials} trials were" if clean > 1 else "No trial was"
    count = f"Only 1 of {trials} trials was" if clean == 1 else count
    effect = "the cost cannot be trusted" if is_cost else "the throughput is only a lower bound"
    return (
        f"{count} free of disturbance, so {effect}, and nothing is derived from it. For example, "
        f"{evidence} Remove the cause, and measure again."
    )


def _left_out(role: None, count: int, evidence: str) -> str:
    trials = "1 trial was" if count == 1 else f"{count} trials were"
    return f"{trials} disturbed, and left out of every figure. For example, {evidence}"


def _event(role: None, trial: int, at_seconds: float, evidence: str, times: int) -> str:
    text = f"In trial {trial}, from second {at_seconds:.1f}: {evidence}"
    return f"{text} That happened {times} times." if times > 1 else text


def _dropouts(role: None, clients: Sequence[str]) -> str:
    more = f"; and {len(clients) - _MAX_CLIENTS_NAMED} more" if clients[_MAX_CLIENTS_NAMED:] else ""
    times = "once" if len(clients) == 1 else f"{len(clients)} times"
    named = "; ".join(clients[:_MAX_CLIENTS_NAMED])
    return f"A client dropped out {times}, and counts with what it carried ({named}{more})."


def _quota(role: str | None, quota_cores: float, cores: int) -> str:
    return (
        f"A cgroup gives the {role or 'lab'} the time of {quota_cores:.3g} cores, and it used "
        f"nearly all of that on {cores}. So the throughput is only a lower bound. Raise the "
        "cgroup's cpu.max."
    )


def _same_tunnel(role: None, one: str, other: str, ignores_auth: str | None) -> str:
    text = (
        f"The variants {one} and {other} come to the same tunnel, so any difference between them "
        "is noise."
    )
    return f"{text} {ignores_auth} has its own tag, and ignores auth." if ignores_auth else text


def _other_version(role: str, series: str, software: str, is_assumed: bool = True) -> str:
    text = (
        f"The lines are for a {role} on OpenVPN {series}, and the figures are of {software} with "
        f"those lines. To measure {series} itself, give a build of it with --{role}-openvpn."
    )
    return f"{text} If it runs another version, give --{role}-version." if is_assumed else text


def _search_disturbed(role: None, count: int, evidence: str) -> str:
    trials = "1 trial was" if count == 1 else f"{count} trials were"
    return (
        f"{trials} disturbed, which left too few clean ones to compare the changes. The longest "
        f"disturbance: {evidence}"
    )


# These are the ways in which the lab's tunnel can differ from the one in the user's config.
_STAND_IN_DIFFERENCES = {
    "log": "the {role} logs every packet, and the lab's does not. Yours is slower",
    "offload": "the {role} uses DCO on Linux 6.16 or later, and the lab's does not. Yours may be "
    "faster. For an older kernel, give --dco off",
    "scramble": "yours scrambles every packet, and the lab's does not. Yours is slower",
    "tap": "yours has a tap device, and the lab's has a tun device. Yours may be slower",
    "wrapper": "the {role}'s packets pass through a wrapper or a proxy, which the lab does not "
    "run. Yours may be much slower",
}


def _stand_in(role: str, kind: str) -> str:
    why = _STAND_IN_DIFFERENCES[kind].format(role=role)
    return f"The figures are those of a stand-in, not of your tunnel: {why}."


_OF_ANY_DOCUMENT = {
    # Format 1 stored its warnings only as sentences. The migration keeps each one as it was.
    "format-1": CautionRow("{text}"),
    "no-symbols": CautionRow(
        lambda role, files, why: f"No symbols were downloaded for {_listed(files)}: {why}."
    ),
}

_OF_A_RESULT = {
    DISTURBED: CautionRow(_disturbed, ("throughput", "cpu", "call", "bottleneck", "ratio")),
    "trials-left-out": CautionRow(_left_out),
    "contradictions": CautionRow(
        "Its figures contradict one another, so they are compared with no others.", ("ratio",)
    ),
    "stall": CautionRow(_event),
    "silent-streams": CautionRow(_event),
    "emulated": CautionRow(
        "EMULATED: these wall-clock figures describe QEMU, not a real CPU, and rank ciphers "
        "wrongly. Use clock=instructions.",
        ("ratio",),
    ),
    "emulated-cpu": CautionRow(
        lambda role, models: f"No real CPU is passed through: QEMU emulates {' and '.join(models)}."
    ),
    "longer-windows": CautionRow(
        "A window of {asked_seconds:g} s is too short for this {why}, so each lasted {seconds:g} s."
    ),
    "short-windows": CautionRow(
        "Under load a round trip took {round_trip_ms:,.0f} ms, so windows of {seconds:g} s hold "
        "too few of them to be compared. Use --duration {needed_seconds}.",
        ("ratio",),
    ),
    "relay-limit": CautionRow(
        "The lab's relay was the limit, so the throughput is only a lower bound.", ("throughput",)
    ),
    "clients-limit": CautionRow(
        "The lab's clients were the limit, so the server can carry more than this.", ("throughput",)
    ),
    "host-shares-core": CautionRow(
        "The host behind the server ran on the {role}'s core, for lack of another. Its work is not "
        "in the cost per packet, but it lowers the throughput when that core is full."
    ),
    "servers-share-cores": CautionRow(
        "This machine has too few cores to tell how {servers} servers scale: they share {cores}.",
        ("throughput",),
    ),
    "cpu-quota": CautionRow(_quota, ("throughput", "call", "bottleneck")),
    "dropouts": CautionRow(_dropouts),
    "not-steered": CautionRow(
        "Each end's core also received its peer's packets, so the ends' costs are mixed, and "
        "neither is called the limit. The lab could not prevent that: {why}.",
        ("cpu",),
    ),
    "speeding-up": CautionRow(
        "TCP was still speeding up while it was measured, so the throughput is only a lower bound. "
        "A longer --duration would include the rest of its rise.",
        ("throughput", "cpu", "call", "bottleneck"),
    ),
    "instructions": CautionRow(
        "A count of instructions can rank set-ups on one CPU. It cannot tell which of two CPUs is "
        "faster."
    ),
    "no-real-time": CautionRow(
        "The kernel refused real-time priority, so other tasks could interrupt the turns. The "
        "interval includes that noise. A container needs CAP_SYS_NICE and real-time CPU time."
    ),
    "uncounted-work": CautionRow(
        "With no tunnel, most of the work is in iperf3's system calls, which no count includes. "
        "So this count says nothing of its speed."
    ),
    "shared-kernel-dco": CautionRow(
        "Both ends share a kernel, so the receiver's decryption counts in the sender's time."
    ),
    "shared-kernel-workers": CautionRow(
        "Both ends share a kernel and all its cores, so work is given to the sender or the "
        "receiver by what it does."
    ),
    "unequal-cores": CautionRow(
        "The two ends ran on cores {client} and {server}, which are of different kinds, so the "
        "slower core may be the limit."
    ),
    "sibling-threads": CautionRow(
        "The two ends ran on cores {client} and {server}, two threads of one physical core, so "
        "each slowed the other."
    ),
    "numa-nodes": CautionRow(
        "The two ends ran on cores {client} and {server}, on different NUMA nodes, so every "
        "packet crossed between those."
    ),
    "renegotiation": CautionRow(
        "With this cipher, OpenVPN renegotiates its keys every {megabytes} MB. That costs time, "
        "and a lost handshake packet stops the traffic for seconds. To measure the cipher alone, "
        "add --openvpn-option 'reneg-bytes 0'."
    ),
    "fragments": CautionRow(
        "Outer packets were cut into {count:,} IP fragments; many real paths drop those. "
        "Lower tun_mtu, or raise link_mtu."
    ),
    "mssfix": CautionRow(
        "TCP used segments of {mss_bytes} bytes on a tunnel MTU of {tun_mtu}, because of "
        "OpenVPN's mssfix."
    ),
    "mixed-states": CautionRow(
        "The {role} spent {share:.0%} of its time polling TLS, which a fresh tunnel does not. "
        "Under load that begins by chance, so this result mixes two states. --state busy "
        "measures the later one alone."
    ),
    "untraced-trials": CautionRow(
        lambda role, trials, why: f"The profile leaves out trial {_listed(trials)}. {why}"
    ),
}

_OF_A_PROFILE = {
    "lost-samples": CautionRow("The sampler lost {count} samples at the {role}."),
    "broken-stacks": CautionRow("Only {whole_share:.0%} of the {role}'s stacks are whole."),
    "tls-polling": CautionRow(
        "The process spent {share:.0%} of its time polling TLS. A busy OpenVPN begins that by "
        "chance, and goes on until it has been idle for 2 s."
    ),
    "device-elsewhere": CautionRow(
        "Its tun device is not in its network namespace, so packets are unknown."
    ),
    "process-ended": CautionRow(
        "OpenVPN ended after {seconds:.1f} of {asked_seconds:g} s. The figures are those of the "
        "time until then."
    ),
    "device-replaced": CautionRow(
        "OpenVPN made its device anew during the window, so packets are unknown."
    ),
    "several-dco-tunnels": CautionRow(
        "The samples and the packets are those of all {count} DCO tunnels on this machine, since "
        "the kernel's work for them cannot be told apart."
    ),
    "unseen-crypto": CautionRow(
        "Next to none of the {role}'s samples are in crypto code that the lab recognises. So its "
        "crypto share, its other shares and its cost per packet are unknown.",
        ("crypto",),
    ),
    "overstated-time": CautionRow(
        "The {role}'s samples hold {sampled:.2f} s, but the kernel gave it only {counted:.2f} s, "
        "as happens when a hypervisor takes its core. So its cost per packet is unknown.",
        ("cpu",),
    ),
}

_OF_A_COMPARISON = {
    "same-tunnel": CautionRow(_same_tunnel),
    "same-build": CautionRow(
        "The variants {one} and {other} ran the same OpenVPN binary and the same crypto library "
        "({build}). Unless a wrapper changes something else, any difference is noise. Was the "
        "change saved, or built again and copied?"
    ),
    "fewer-names": CautionRow(
        "{baseline_share:.0%} of the frames of {baseline} have a name, and {share:.0%} of "
        "{variant}. A function without one counts as its caller, so functions may seem to have "
        "changed. Compare builds that both keep their symbols."
    ),
    "mismatch": CautionRow(
        lambda role, what, seen: f"The {what} differ: {' against '.join(seen)}."
    ),
    "core-counts": CautionRow(
        lambda role, counts: (
            "The client and the server were allowed different numbers of cores: "
            f"{' against '.join(f'{client} and {server}' for client, server in counts)}."
        )
    ),
    "different-clocks": CautionRow(
        "Instructions have no ratio to seconds, so there is no verdict.", ("ratio",)
    ),
    "different-meters": CautionRow(
        "CPU time per packet has no ratio to throughput, so there is no verdict.", ("ratio",)
    ),
    "waiting": CautionRow(
        "In {variant}, a packet took {share:.0%} longer to arrive than its CPU time explains, "
        "against the baseline. So an end waits for something, which the cost leaves out. Compare "
        "them with --metric throughput too."
    ),
    "different-cpus": CautionRow(
        "An instruction does not take the same time on different CPUs, so their counts get no "
        "ratio and no verdict on speed.",
        ("ratio",),
    ),
    "different-traffic": CautionRow(
        "Counts from lock-step traffic have no ratio to counts from other traffic, so there is no "
        "verdict. Measure both with `--traffic tcp`.",
        ("ratio",),
    ),
    "count-without-tunnel": CautionRow(
        "A count with no tunnel leaves most of the work out, so it gets no ratio.", ("ratio",)
    ),
    "unsampled-kernel-work": CautionRow(
        "A data path in the kernel has its CPU time counted from samples, and some slices have "
        "none. So there is no verdict on CPU time.",
        ("cpu",),
    ),
    "failed-variant": CautionRow("{variant} failed, and only its finished trials count."),
    "not-interleaved": CautionRow(
        "These results did not take turns, so the intervals allow for a drift of {drift:.0%} in "
        "the machine's speed. `ovpnlab compare --vary` gives narrower ones."
    ),
    "time-limit-too-short": CautionRow(
        "A time limit of {limit_seconds:.3g} s cannot be kept: an interval needs {starts} trials "
        "of every variant, which take about {seconds:.0f} s."
    ),
}

_OF_A_CAPACITY = {
    "too-little-memory": CautionRow("The steps end early. {why}"),
    "steps-out-of-time": CautionRow(
        "The time limit ran out before more users were tried. A longer --budget would narrow the "
        "answer."
    ),
    "too-few-steps": CautionRow(
        "No step filled the server, and the steps lie too close together to estimate its limit. "
        "Give a longer --budget, or more machines for the clients with --client-hosts."
    ),
    "handshake-limit": CautionRow(
        "From 2.6, OpenVPN leaves at most {most} handshakes unfinished in 10 s. If more users "
        "come back at the same instant, the rest must try again, which can take half a minute. "
        "connect-freq-initial raises that limit."
    ),
    "max-clients": CautionRow(
        "OpenVPN admits {admitted:,} clients unless max-clients says more, and the lab measures "
        "at most {measured:,}. Each further client adds work that no step shows."
    ),
}

_OF_THE_CIPHERS = {
    "unfair-openssl-speed": CautionRow(
        "The speed command of {version} sets a key and takes a tag for each block of AES-GCM, "
        "but streams ChaCha20-Poly1305, so its figures get no ratio. The per-packet figures "
        "treat both as OpenVPN does."
    ),
    "not-in-boringssl": CautionRow(
        lambda role, ciphers: f"BoringSSL is not measured on {_listed(ciphers)}."
    ),
    "tool-failed": CautionRow("No {tool} figures for cpu={cpu}: {why}"),
    "no-prediction": CautionRow(
        "No prediction: it needs an undisturbed, traced tunnel on a clock to be trusted."
    ),
    "clients-costs": CautionRow("The prediction takes the client's cipher costs for both ends."),
    "cipher-string-refused": CautionRow("{server} refuses your cipher string:{why}"),
}

_OF_ADVICE = {
    "stand-in": CautionRow(_stand_in, ("config",)),
    "other-version": CautionRow(_other_version),
    "search-disturbed": CautionRow(_search_disturbed, ("ratio", "bottleneck")),
    "over-time": CautionRow(
        "This took {seconds:.0f} s, though the time limit was {limit_seconds:g} s. A trial that "
        "has begun is always finished."
    ),
}

_OF_MANY_RESULTS = {
    "left-out": CautionRow("Left out: {why}."),
    "cut-short": CautionRow("The command did not end. This is what it had measured by then."),
    "several-setups": CautionRow(
        "These scenarios were not all measured with the same machine and software: {difference}. "
        "Each set-up has a table of its own, and no ratio is given between them. For one table, "
        "measure the whole matrix with a new --out."
    ),
    "runner-idle": CautionRow("{name} measured nothing: {why}"),
    "runner-waited": CautionRow(
        "{name} waited {seconds:.0f} s for another run, outside the time limit."
    ),
}

TABLE: dict[str, CautionRow] = {
    **_OF_ANY_DOCUMENT,
    **_OF_A_RESULT,
    **_OF_A_PROFILE,
    **_OF_A_COMPARISON,
    **_OF_A_CAPACITY,
    **_OF_THE_CIPHERS,
    **_OF_ADVICE,
    **_OF_MANY_RESULTS,
}
