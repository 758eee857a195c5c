"""Takes the README's picture from the demo: `python -m tests.screenshot`."""

from tests.browser import chromium, opened
from tests.calls import eventually
from tests.server import ROOT, SERVE, running

TANK = "tank (simulated)"

with running([*SERVE, "--demo"]) as (_, client), chromium() as browser:
    eventually(lambda: client.get(f"/v1/sessions/{TANK}/state").json().get("count"))
    size = {"width": 1200, "height": 712}
    with opened(browser, client, viewport=size, device_scale_factor=1.5) as tab:
        page = tab.visit("sessions", TANK)
        tab.trace("depth", "Forecast")
        page.get_by_text("Learned noise").wait_for()
        page.screenshot(path=ROOT / "docs" / "dashboard.png")
