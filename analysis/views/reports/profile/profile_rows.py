"""Words the labelled rows at the top of the report of a running OpenVPN."""

from analysis.formats.process_profile import ProcessProfile
from analysis.wording import (
    DATA_PATHS,
    category_names,
    crypto_share,
    number,
    sampling,
    sentence,
    share_shifts_text,
)


def rows_of(profile: ProcessProfile) -> dict[str, str]:
    """Returns each row's text by its label.

    `share_error` is set only if the shares of CPU time are known, and otherwise `unknown` says why
    not. `free_cipher_gain` is the most that throughput could be multiplied by if encryption took no
    time.
    """
    verdict = "This machine's CPU" if profile.bottleneck == "cpu" else "Unknown"
    found = {"Bottleneck": f"{verdict}. {profile.bottleneck_evidence}"}
    if profile.share_error:
        found["Crypto"] = f"{crypto_share(profile)} of the tunnel's CPU time."
    else:
        found["Crypto"] = f"Unknown: {profile.unknown}."
    if profile.free_cipher_gain:
        found["Crypto"] += f" A free cipher would gain at most {profile.free_cipher_gain - 1:.0%}."
    if changed := share_shifts_text([("", change) for change in profile.changes], category_names()):
        found["Changed"] = changed
    if profile.implementation:
        found["Cipher code"] = sentence(profile.implementation.summary)
    path = DATA_PATHS[profile.data_path]
    found["Packets"] = f"{number(profile.packets_per_second)} per second, in {path}"
    found["Samples"] = sampling(profile)
    return found
