"""report.txt must be readable in an email, so it is ASCII."""

import ast
from collections import Counter

from analysis.views.model import Report
from analysis.views.render import plain_text
from bench.rig import ROOT


def test_every_sign_in_the_labs_own_wording_has_a_plain_spelling():
    signs = Counter()
    for package in ("analysis", "scenarios", "tracing"):
        for path in (ROOT / package).rglob("*.py"):
            texts = [n.value for n in ast.walk(ast.parse(path.read_text())) if hasattr(n, "kind")]
            signs.update(sign for text in texts for sign in str(text) if not sign.isascii())
    assert {"×", "“"} <= signs.keys()
    drawn = plain_text.draw(Report("Signs", answer=[" ".join(signs)]))
    assert drawn.isascii() and "\\" not in drawn
