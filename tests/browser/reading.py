"""Reads a page as a person does, and writes figures as they should stand there."""

import pytest

from analysis.formats.ratio import Ratio

on_both_screens = pytest.mark.parametrize("screen", ["wide", "phone"])

_ROWS = """rows => rows.filter(row => row.checkVisibility()).map(row => [...row.cells]
    .filter(cell => !cell.matches(".bar, .chart"))
    .map(cell => cell.innerText.replace(/\\s+/g, " ").trim()))"""

# Text that lies off the screen, or that the cell around it cuts off.
_CLIPPED = """root => {
    const clipped = [], range = document.createRange();
    const texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const text = texts.currentNode, holder = text.parentElement;
        if (!holder.checkVisibility() || holder.closest(".stack, .frames, select")) continue;
        range.selectNode(text);
        const box = range.getBoundingClientRect();
        const room = (holder.closest("td, th") ?? document.documentElement).getBoundingClientRect();
        const left = Math.max(room.left, 0), right = Math.min(room.right, screen.width);
        if (text.data.trim() && (box.left < left - 1 || box.right > right + 1) && box.width) {
            clipped.push(text.data);
        }
    }
    return clipped;
}"""


def button(root, text):
    """Faster than asking by role, which weighs every frame of every graph."""
    return root.locator("button", has_text=text)


def rows(tables):
    """The text of each visible row's cells, without its charts."""
    return tables.locator("tbody tr").evaluate_all(_ROWS)


def clipped(root):
    return root.evaluate(_CLIPPED)


def is_on_screen(locator):
    """Whether its middle can be seen, with nothing over it."""
    return locator.evaluate("""element => {
        const { x, y, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }""")


def search(flame, text):
    flame.locator("input").fill(text)
    return flame.locator(".found p").all_inner_texts()


def category_figures(flame):
    texts = flame.locator(".categories button:visible").all_inner_texts()
    return dict(text.split(" ", 1) for text in texts if not text.endswith(" 0.0%"))


def percentages(shares):
    return {name: f"{share:.1%}" for name, share in shares.items() if share >= 0.0005}


def ratio_text(ratio):
    return str(Ratio(**ratio))


def ratio_in_brackets(ratio):
    return Ratio(**ratio).in_brackets()


def profiles_of(document):
    """By role, of a result or of a running process."""
    if "ends" not in document:
        return {"process": document}
    return {role: end["profile"] for role, end in document["ends"].items()}
