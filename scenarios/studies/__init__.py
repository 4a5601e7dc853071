"""The shipped studies. A new `.toml` file here is a new `ovpnlab matrix NAME`."""

from pathlib import Path

STUDIES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
