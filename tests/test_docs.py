"""What the manual points at exists. `test_docs_examples` runs its examples."""

import ast
import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from service.settings import Settings
from tests.manual import inline_code, on_every_page, spans, tokens
from tests.server import ROOT


def anchors(page):
    """As GitHub makes them."""
    titles = [
        then.content for token, then in pairwise(tokens(page)) if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@on_every_page
def test_links_and_images_resolve(page):
    def resolves(url):
        target = page.parent / unquote(url.path) if url.path else page
        return target.exists() and (not url.fragment or url.fragment in anchors(target))

    links = [span.attrs.get("href") or span.attrs.get("src") for span in spans(page)]
    urls = [urlsplit(link) for link in links if link]
    assert [url.geturl() for url in urls if not url.scheme and not resolves(url)] == []


def test_the_methods_are_where_the_page_says():
    def exists(place):
        file, _, name = place.partition(":")
        tree = ast.parse((ROOT / "estimators" / file).read_text())
        return name in {getattr(node, "name", None) for node in tree.body}

    places = [code for code in inline_code(ROOT / "docs" / "methods.md") if ".py" in code]
    assert places
    assert [place for place in places if not exists(place)] == []


def test_every_setting_is_in_the_manual():
    named = set(re.findall(r"ESTIMAND_(\w+)", (ROOT / "docs" / "operating.md").read_text()))
    assert named == {name.upper() for name in Settings.model_fields}
