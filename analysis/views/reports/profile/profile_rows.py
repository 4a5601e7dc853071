"""Words the labelled rows at the top of the report of a running OpenVPN."""

from analysis.formats.causes import Load
from analysis.formats.process_profile import ProcessProfile
from analysis.wording import (
    DATA_PATHS,
    category_names,
    crypto_share,
    number,
    sampling,
    sentence,
    share_shifts_text,
    without_encryption,
)


def load_text(load: Load) -> str:
    busy = f"{load.busy_share:.0%} of a core"
    if load.packets_in is None:
        return f"an unknown amount of traffic, with {busy}"
    packets = f"{load.packets_per_second:,.0f} packets a second"
    return f"{number(load.mbps)} Mbit/s in {packets}, with {busy}"


def _drops(load: Load) -> str:
    places = {"by its socket": load.socket_drops, "by its tun device": load.tun_drops}
    known = [f"{count:,} packets {place}" for place, count in places.items() if count is not None]
    return f"{' and '.join(known)}." if known else "Unknown."


def rows_of(profile: ProcessProfile) -> dict[str, str]:
    """Returns each row's text by its label.

    `share_error` is set only if the shares of CPU time are known, and otherwise `unknown` says why
    not. `free_cipher_gain` is the most that throughput could be multiplied by if encryption took no
    time.
    """
    found = {"CPU": profile.bottleneck_evidence}
    if (load := profile.load) and load.packets_in is not None:
        found = {"Load": f"{sentence(load_text(load))}.", "Dropped": _drops(load)}
    if profile.share_error:
        found["Crypto"] = f"{crypto_share(profile)} of the tunnel's CPU time."
    else:
        found["Crypto"] = f"Unknown: {profile.unknown}."
    if profile.free_cipher_gain:
        found["Crypto"] += f" {without_encryption(profile.free_cipher_gain)}"
    if changed := share_shifts_text([("", change) for change in profile.changes], category_names()):
        found["Changed"] = changed
    if profile.implementation:
        found["Cipher code"] = sentence(profile.implementation.summary)
    path = DATA_PATHS[profile.data_path]
    found["Packets"] = f"{number(profile.packets_per_second)} per second, in {path}"
    found["Samples"] = sampling(profile)
    return found
