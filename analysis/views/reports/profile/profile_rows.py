"""Words the labelled rows at the top of the report of a running OpenVPN."""

from analysis.formats.process_profile import ProcessProfile
from analysis.wording import (
    DATA_PATHS,
    budget_changes,
    category_names,
    crypto_share,
    number,
    sampling,
    sentence,
)


def rows_of(profile: ProcessProfile) -> dict[str, str]:
    verdict = "This machine's CPU" if profile.bottleneck == "cpu" else "Unknown"
    found = {"Bottleneck": f"{verdict}. {profile.bottleneck_evidence}"}
    if profile.share_error:
        found["Crypto"] = f"{crypto_share(profile)} of the tunnel's CPU time."
    else:
        found["Crypto"] = f"Unknown: {profile.unknown}."
    if profile.free_cipher_gain:
        found["Crypto"] += f" A free cipher would gain at most {profile.free_cipher_gain - 1:.0%}."
    if changed := budget_changes([("", change) for change in profile.changes], category_names()):
        found["Changed"] = changed
    if profile.implementation:
        found["Cipher code"] = sentence(profile.implementation.summary)
    path = DATA_PATHS[profile.data_path]
    found["Packets"] = f"{number(profile.packets_per_second)} per second, in {path}"
    found["Samples"] = sampling(profile)
    return found
