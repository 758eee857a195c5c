"""How soon the dashboard has drawn a long session, and listed one of many, in Chromium."""

from statistics import median

import numpy as np
import polars as pl
from playwright.sync_api import expect

from benchmarks.report import Result, seconds
from benchmarks.volume import LONG, MILLION, START, arrow, send
from service.tables.formats import ARROW
from tests.browser import chromium, opened
from tests.server import serving

SESSIONS = 100_000


def fill(client, kind):
    """A wandering signal with spikes, at uneven times, and with its noise left to be learned."""
    client.put(f"/v1/sessions/{kind}", json={"kind": kind, "channels": ["y"]}).raise_for_status()
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(0, 0.01, LONG)) + rng.normal(0, 0.5, LONG)
    y += 15 * (rng.random(LONG) < 1e-5)
    frame = pl.DataFrame({"t": np.round(START + np.arange(LONG) + rng.random(LONG) / 2, 3), "y": y})
    for part in frame.iter_slices(5 * MILLION):
        send(client, kind, arrow(part), ARROW)


def drawn(page, rows):
    """Playwright's own waits back off to a second between looks."""
    page.evaluate(
        """rows => new Promise(function look(done) {
          const shown = document.querySelector('[aria-busy=false] .js-line');
          if (shown && document.body.textContent.includes(rows)) requestAnimationFrame(done);
          else setTimeout(look, 10, done);
        })""",
        rows,
    )


def session_times(browser, client, kind):
    """By what is timed: its seconds, and its target."""

    def timed(action, rows="The newest"):
        # The browser's own work on a new window or page should not count.
        tab.page.wait_for_timeout(2000)
        return seconds(lambda: (action(), drawn(tab.page, rows)))

    with opened(browser, client) as tab:
        first = timed(lambda: tab.visit("sessions", kind))
        again = timed(tab.page.reload)
    with opened(browser, client) as tab:
        listed = timed(tab.visit("sessions").get_by_role("link", name=kind).click)
        everything = tab.page.get_by_role("button", name="All", exact=True)
        whole = timed(everything.click, f"{LONG:,} rows, drawn as")
    return {
        "recent rows, opened from the list": (listed, 1),
        "recent rows, by their address": (again, 1),
        "the same in a browser that has never been there": (first, 1),
        "the whole history": (whole, 5),
    }


def search_time(browser, client):
    with opened(browser, client) as tab:
        page = tab.visit("sessions")
        expect(page.locator("tbody a")).to_have_count(25)
        found = page.locator("tr", has_text="fleet:99999").locator(".error-bar")
        return seconds(lambda: (page.get_by_role("searchbox").fill("99999"), found.wait_for()))


def result(what, times, target):
    took = median(times)
    ours = f"{took:.2f} s ({min(times):.2f} to {max(times):.2f})"
    return Result(f"Dashboard: {what}", ours, f"{target} s", target / took, 1)


def measure(folder):
    with serving(folder / "dashboard.db") as (_, client), chromium() as browser:
        for kind in ("level", "trend"):
            fill(client, kind)
            runs = [session_times(browser, client, kind) for _ in range(5)]
            for what, (_, target) in runs[0].items():
                times = [run[what][0] for run in runs]
                yield result(f"`{kind}` of {LONG:,} rows, {what}", times, target)
        model = {"kind": "level", "channels": ["y"], "measurement_std": 1, "process_std": 1}
        client.put("/v1/models/fleet", json=model).raise_for_status()
        columns = {"session": list(range(SESSIONS)), "y": [1] * SESSIONS}
        client.post("/v1/models/fleet/measurements", json={"columns": columns}).raise_for_status()
        times = [search_time(browser, client) for _ in range(5)]
        yield result(f"search among {SESSIONS:,} sessions", times, 1)
