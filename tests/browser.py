"""Chromium on the dashboard of a real server."""

import shutil
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
_TRACES = """([title, name]) => {
  const plot = [...document.querySelectorAll('.chart')].find(own => own.ariaLabel === title);
  return plot?.data?.find(own => own.name === name && own.x.length);
}"""


@contextmanager
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as own:
        yield own


class Tab:
    """A page, with all that it has asked for and complained of."""

    def __init__(self, context, url):
        self.page, self.url, self.requests, self.complaints = context.new_page(), url, [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.complaints.append(error.stack))
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("dialog", lambda dialog: (self.complaints.append("alert"), dialog.dismiss()))

    def visit(self, *parts):
        self.page.goto(f"{self.url}/#/{'/'.join(quote(part, safe='') for part in parts)}")
        return self.page

    def trace(self, title, name, until="true"):
        """What a chart has drawn under a name, once a condition on `own` holds."""
        found = f"given => {{ const own = ({_TRACES})(given); return own && ({until}) && own }}"
        # The page's policy forbids the `eval` that Playwright's own waiting uses.
        for _ in range(400):
            if own := self.page.evaluate(found, [f"Chart of {title}", name]):
                return own
            self.page.wait_for_timeout(50)
        raise AssertionError(f"{title} never drew {name}: {self.page.inner_text('main')}")

    def drop(self, name, text):
        files = self.page.evaluate_handle(
            """([name, text]) => {
              const dragged = new DataTransfer();
              dragged.items.add(new File([text], name));
              return dragged;
            }""",
            [name, text],
        )
        self.page.dispatch_event(".drop", "drop", {"dataTransfer": files})

    def was_refused(self, *statuses):
        """A browser notes each answer with an error status in its console."""
        noted = [own for own in self.complaints if any(f"status of {s}" in own for s in statuses)]
        assert noted
        self.complaints = [own for own in self.complaints if own not in noted]


@contextmanager
def opened(browser, client, **options):
    """Fails on anything in the console, and on any request to another host."""
    url = str(client.base_url).rstrip("/")
    with browser.new_context(**options) as context:
        yield (tab := Tab(context, url))
        assert tab.complaints == []
        assert [own for own in tab.requests if not own.startswith((url + "/", "blob:"))] == []
