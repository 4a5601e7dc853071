"""ovpnlab clean"""


def clean() -> None:
    """Empty the lab's cache of programs, guest images and symbols. Results stay.

    Example: ovpnlab clean
    """
    from lab.setup import cache

    print(f"Freed {cache.sweep() / 1e6:,.0f} MB in {cache.cache_root()}.")
