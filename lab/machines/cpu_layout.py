"""Parses the kernel's description of a machine's cores. It does no I/O: cpus.py runs the script."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

# The script prints `PATH:LINE` for each line of each file. A network card's interrupts may belong
# to a parent device: a virtio card's belong to its PCI device, and a USB adapter's to its
# controller.
SCRIPT = r"""
show() { grep -sH . "$@"; }
cpu=/sys/devices/system/cpu
grep -H Cpus_allowed_list /proc/self/status
grep -HE '^(processor|model name|CPU implementer|CPU part)' /proc/cpuinfo
show $cpu/online /sys/devices/system/node/node*/cpulist /sys/devices/cpu_*/cpus
for name in topology/thread_siblings_list topology/physical_package_id cpu_capacity \
    cpufreq/cpuinfo_max_freq; do show $cpu/cpu[0-9]*/$name; done
show /proc/interrupts /proc/irq/*/effective_affinity_list
for card in /sys/class/net/*; do
    grep -qsE '^(up|unknown)' "$card/operstate" && cd -P "$card/device" 2>/dev/null || continue
    echo "$card/device:$PWD"
    while [ ! -e irq ] && [ "$PWD" != / ]; do cd -P .. || break; done
    for irq in msi_irqs/[0-9]*; do [ -e "$irq" ] && echo "$card/irq:${irq#*/}"; done
    for name in irq numa_node; do
        [ -f $name ] && read -r value <$name && echo "$card/$name:$value"
    done
done
group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
while [ "${group#/sys/fs/cgroup}" != "$group" ]; do show "$group/cpu.max"; group=${group%/*}; done
"""

MOST_CORES = 8192  # the most that Linux can be built for

_CPU = "/sys/devices/system/cpu"
_LINE = re.compile(r"(?m)^(/sys/fs/cgroup/.*cpu\.max|/[^:\n]+):(.*)$")

# For an Arm core, /proc/cpuinfo has no model name, only an implementer code and a part number.
_IMPLEMENTER_ARM = "0x41"
_ARM_PARTS = {
    "0xc07": "Cortex-A7",
    "0xc09": "Cortex-A9",
    "0xc0f": "Cortex-A15",
    "0xd03": "Cortex-A53",
    "0xd04": "Cortex-A35",
    "0xd05": "Cortex-A55",
    "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72",
    "0xd09": "Cortex-A73",
    "0xd0a": "Cortex-A75",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1",
    "0xd0d": "Cortex-A77",
    "0xd40": "Neoverse-V1",
    "0xd41": "Cortex-A78",
    "0xd44": "Cortex-X1",
    "0xd46": "Cortex-A510",
    "0xd47": "Cortex-A710",
    "0xd49": "Neoverse-N2",
    "0xd4f": "Neoverse-V2",
    "0xd80": "Cortex-A520",
    "0xd81": "Cortex-A720",
}
_LITTLE = re.compile(r"Cortex-A(7|35|53|55|510|520)")
# Linux gives each kind of core in a hybrid Intel CPU its own set of performance counters.
_INTEL_KINDS = {"core": "performance", "atom": "efficiency", "lowpower": "low-power"}


@dataclass(frozen=True)
class Core:
    number: int
    model: str
    threads: tuple[int, ...]  # all hardware threads of its physical core, including itself
    little: bool = False  # a power-saving design, such as a Cortex-A53 or an Intel E-core
    capacity: int = 0  # the scheduler's measure of its speed; 0 if unknown
    top_khz: int = 0
    node: int = 0  # its NUMA node
    package: int = 0
    cards: tuple[str, ...] = ()  # the network cards whose interrupts it takes


@dataclass(frozen=True)
class CpuLayout:
    cores: Mapping[int, Core]  # all online cores, by number
    allowed: tuple[int, ...]  # the online cores in the lab's CPU affinity mask; never empty
    card_nodes: frozenset[int] = frozenset()  # the NUMA nodes that have a network card
    quota_cores: float | None = None  # the cgroup's limit on CPU time, in cores

    @property
    def interrupt_cores(self) -> tuple[int, ...]:
        return tuple(core.number for core in self.cores.values() if core.cards)


class _Files(defaultdict[str, list[str]]):
    """Holds the lines of each file in the script's output, by path."""

    def __init__(self, listing: str) -> None:
        super().__init__(list)
        for path, line in _LINE.findall(listing):
            self[path].append(line)

    def text(self, path: str) -> str:
        return "\n".join(self.get(path, ()))

    def number(self, path: str) -> int:
        return int(text) if re.fullmatch(r"[0-9]{1,12}", text := self.text(path)) else 0

    def matching(self, pattern: str) -> Iterator[tuple[str, str]]:
        """Yields the pattern's first group and the file's text, for each path that matches."""
        for path in self:
            if found := re.fullmatch(pattern, path):
                yield found[1], self.text(path)


def parse_list(text: str) -> tuple[int, ...]:
    """Parses the kernel's notation for a set of cores, such as `0-3,8`."""
    numbers: list[int] = []
    for span in text.strip().split(","):
        if found := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", span):
            numbers += range(int(found[1]), min(int(found[2] or found[1]) + 1, MOST_CORES))
        if len(numbers) >= MOST_CORES:
            break
    return tuple(numbers)


def _models(cpuinfo: str) -> dict[int, str]:
    """Returns each core's model name from /proc/cpuinfo, by core number."""
    models = {}
    for number, block in re.findall(
        r"(?ms)^processor\s*: (\d{1,4})$(.*?)(?=^processor|\Z)", cpuinfo
    ):
        fields = dict(re.findall(r"(?m)^([^\t:\n]+?)\s*: ?(.*)$", block))
        maker, part = fields.get("CPU implementer"), fields.get("CPU part")
        if maker == _IMPLEMENTER_ARM and part in _ARM_PARTS:
            models[int(number)] = _ARM_PARTS[part]
        elif part:
            models[int(number)] = f"part {part} of maker {maker}"
        else:
            models[int(number)] = fields.get("model name", "unknown")
    return models


def _interrupts(files: _Files) -> dict[str, tuple[int, str]]:
    """Returns, for each interrupt that has ever fired, its core and the names of its handlers."""
    heading, *rows = files.get("/proc/interrupts") or [""]
    columns = [int(number) for number in re.findall(r"CPU([0-9]{1,4})\b", heading)]
    found = {}
    for row in rows:
        irq, _, rest = row.strip().partition(":")
        words = rest.split()
        counts = {
            core: int(word)
            for core, word in zip(columns, words, strict=False)
            if re.fullmatch(r"[0-9]{1,20}", word)
        }
        if not any(counts.values()):
            continue
        # The counts are totals since boot, so they only choose among the cores of the current
        # affinity, or among all cores if the kernel shows none.
        aimed_at = parse_list(files.text(f"/proc/irq/{irq}/effective_affinity_list")) or counts
        found[irq] = max(aimed_at, key=lambda c: counts.get(c, 0)), " ".join(words[len(columns) :])
    return found


def _cards_by_core(files: _Files) -> dict[int, list[str]]:
    """Returns the network cards whose interrupts each core handles.

    Drivers name an interrupt after the interface, its device, or the USB bus that it is on.
    """
    interrupts, cards = _interrupts(files), defaultdict(list)
    for card, device in sorted(files.matching(r"/sys/class/net/([\w.-]+)/device")):
        names = [card, device.rpartition("/")[2], *re.findall(r"/(usb\d+)/", device)]
        pattern = rf"(?<![a-z0-9])({'|'.join(map(re.escape, names))})(?![a-z0-9])"
        own = [irq for irq, (_, users) in interrupts.items() if re.search(pattern, users)]
        own = own or [irq for irq in files.get(f"/sys/class/net/{card}/irq", ()) if irq != "0"]
        for core in {interrupts[irq][0] for irq in own if irq in interrupts}:
            cards[core].append(card)
    return cards


def _quota_cores(files: _Files) -> float | None:
    """Returns the tightest CPU quota of the lab's cgroup and its parents, in cores."""
    limits = (text for _, text in files.matching(r"(/sys/fs/cgroup/.*)cpu\.max"))
    pairs = (re.fullmatch(r"([1-9][0-9]{0,17}) ([1-9][0-9]{0,17})", text) for text in limits)
    return min((int(pair[1]) / int(pair[2]) for pair in pairs if pair), default=None)


def parse_layout(listing: str) -> CpuLayout:
    """Parses the output of SCRIPT. Where it lacks a detail, all cores count as equal in that."""
    files = _Files(listing)
    allowed = parse_list(files.text("/proc/self/status").partition(":")[2])
    online = parse_list(files.text(f"{_CPU}/online")) or allowed or (0,)
    models, cards = _models(files.text("/proc/cpuinfo")), _cards_by_core(files)
    nodes = {
        core: int(node)
        for node, text in files.matching(r"/sys/devices/system/node/node([0-9]{1,4})/cpulist")
        for core in parse_list(text)
    }
    intel_kinds = {
        core: kind
        for name, kind in _INTEL_KINDS.items()
        for core in parse_list(files.text(f"/sys/devices/cpu_{name}/cpus"))
    }
    cores = {}
    for number in online:
        folder, model = f"{_CPU}/cpu{number}", models.get(number, "unknown")
        kind = intel_kinds.get(number)
        threads = parse_list(files.text(f"{folder}/topology/thread_siblings_list"))
        cores[number] = Core(
            number=number,
            model=f"{model} ({kind} core)" if kind else model,
            threads=threads if number in threads else (number,),
            little=kind != "performance" if kind else bool(_LITTLE.fullmatch(model)),
            capacity=files.number(f"{folder}/cpu_capacity"),
            top_khz=files.number(f"{folder}/cpufreq/cpuinfo_max_freq"),
            node=nodes.get(number, 0),
            package=files.number(f"{folder}/topology/physical_package_id"),
            cards=tuple(cards.get(number, ())),
        )
    card_nodes = (text for _, text in files.matching(r"/sys/class/net/(.+)/numa_node"))
    return CpuLayout(
        cores=cores,
        allowed=tuple(sorted(cores.keys() & set(allowed) or cores)),
        card_nodes=frozenset(node for text in card_nodes for node in parse_list(text)),
        quota_cores=_quota_cores(files),
    )
