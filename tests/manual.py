"""The manual's pages as Markdown, and comparing the output that they show with what was printed."""

import json
import re
from functools import cache

import pytest
from markdown_it import MarkdownIt

from tests.server import ROOT

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]
on_every_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(ROOT)))
# In shown output, this stands for keys or text that are left out.
MORE = "…"
DECIMAL = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def spans(page):
    """The links, images, code and text within its paragraphs, headings and tables."""
    return [span for token in tokens(page) for span in token.children or []]


def inline_code(page):
    return [span.content for span in spans(page) if span.type == "code_inline"]


def blocks(page):
    """Its blocks of code, by language."""
    found = {}
    for token in tokens(page):
        if token.type in ("fence", "code_block"):
            found.setdefault(token.info, []).append(token.content)
    return found


def alike(shown, printed):
    """But for the rounding of the numbers that are shown."""
    if isinstance(shown, dict) and isinstance(printed, dict):
        keys = shown.keys() - {MORE}
        fits = keys <= printed.keys() if MORE in shown else keys == printed.keys()
        return fits and all(alike(shown[key], printed[key]) for key in keys)
    if isinstance(shown, list) and isinstance(printed, list):
        return len(shown) == len(printed) and all(map(alike, shown, printed, strict=True))
    return printed == (pytest.approx(shown, rel=0.01) if isinstance(shown, float) else shown)


def shows_json(block, printed):
    shown = json.loads(re.sub(rf"{MORE}(?=\s*}})", f'"{MORE}": null', block))
    starts = (match.start() for match in re.finditer("^{", printed, re.MULTILINE))
    return any(alike(shown, json.JSONDecoder().raw_decode(printed, at)[0]) for at in starts)


def shows_text(block, printed):
    """Whether its lines were printed, in this order. One that ends in … need only begin so."""

    def parts(line):
        return [float(p) if DECIMAL.fullmatch(p) else p for p in DECIMAL.split(line.rstrip())]

    def matches(shown, line):
        if shown.endswith(MORE):
            return line.startswith(shown.removesuffix(MORE))
        return alike(parts(shown), parts(line))

    lines = iter(printed.splitlines())
    return all(any(matches(shown, line) for line in lines) for shown in block.splitlines())
