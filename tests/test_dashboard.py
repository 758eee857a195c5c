"""The dashboard, as a user drives it in a browser."""

import json
import os
import re
import subprocess
from urllib.parse import quote

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from service.schemas.fits.kinds import FIT_KINDS
from service.schemas.models import KINDS
from tests.browser import PHONE, chromium, opened
from tests.calls import LEVEL, column, create, filtered_file, ok, post, table, timed
from tests.server import ROOT, serving

MARKUP = "<img src=x onerror=alert(1)>"
NOISE = np.random.default_rng(0).normal(size=5000)
DIRECT = os.environ | {"no_proxy": "*"}


@pytest.fixture(scope="module")
def browser():
    with chromium() as own:
        yield own


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("dashboard") / "s.db") as (_, client):
        yield client


@pytest.fixture
def tab(browser, service):
    with opened(browser, service) as own:
        yield own


def session(name):
    return f"/v1/sessions/{quote(name, safe='')}"


def test_the_chart_moves_when_a_reading_is_posted(tab, service):
    create(service, LEVEL | {"process_cov": 0}, path=(path := session("live")))
    page = tab.visit("sessions", "live")
    expect(page.get_by_text("No readings yet")).to_be_visible()
    post(service, timed([4, 6, 5]), path)
    assert tab.trace("y", "Estimate")["y"] == pytest.approx([4, 5, 5])
    drawn = page.locator(".chart .js-line").first.get_attribute("d")

    post(service, timed([9, 900], start=3), path)

    # With no process noise, the estimate is the mean of the readings that were used.
    assert tab.trace("y", "Estimate", "own.y.length > 3")["y"] == pytest.approx([4, 5, 5, 6, 6])
    assert tab.trace("y", "Outliers")["customdata"] == [900]
    assert tab.trace("y", "Forecast")["x"][-1] > 4
    expect(page.locator(".chart .js-line").first).not_to_have_attribute("d", drawn)
    page.get_by_label("Smoothed").check()
    assert tab.trace("y", "Estimate", "own.y[0] > 5")["y"] == pytest.approx([6] * 5)
    ok(service.delete(path), 204)
    expect(page.get_by_text("This session has been deleted")).to_be_visible()


def test_nothing_is_drawn_across_an_outage(tab, service):
    name, times = "constructor", np.r_[0:20, 500:520]
    model = {"kind": "level", "channels": [name, "y"], "range": {"y": [-9, 9]}}
    readings = {name: NOISE[:40] + 50 * (times == 510), "y": NOISE[40:80]}
    create(service, model, table(t=times, **readings), session("outage"))
    tab.visit("sessions", "outage")
    assert tab.trace(name, "Outliers")["x"] == [510]
    assert tab.trace(name, "Estimate")["y"].index(None) == 20
    assert tab.trace(name, "95&#37; band")["x"].count(None) == 2


def test_a_page_that_is_in_use_keeps_its_place_and_catches_up(tab, service):
    model = {"kind": "level", "channels": ["y"]}
    create(service, model, timed(NOISE[:20].tolist()), path := session("busy"))
    page = tab.visit("sessions", "busy")
    page.get_by_label("Smoothed").check()
    page.get_by_text("To paste into a model").press("Enter")
    page.keyboard.press("Tab")
    post(service, timed(NOISE[20:60].tolist(), start=20), path)
    noise = ok(service.get(path))["learned"]["measurement_std"]["y"]
    expect(page.locator("details[open] pre")).to_contain_text(str(noise))
    expect(page.locator("details[open] button")).to_be_focused()

    command = page.locator("pre", has_text="curl").first.text_content()
    page.locator(".nsewdrag").hover()
    page.mouse.down()
    subprocess.check_output(["sh", "-c", command], env=DIRECT)
    expect(page.get_by_text("61 rows", exact=True)).to_be_visible()
    page.mouse.up()
    assert tab.trace("y", "Estimate", "own.x.length > 60")["x"][-1] == 60

    modes = {"modes": {"a": LEVEL, "b": LEVEL}, "transition": [[0.9, 0.1], [0.1, 0.9]]}
    ok(service.put(f"{path}?replace=true", json={"kind": "switching", **modes}))
    tab.trace("Probabilities", "a")
    expect(page.get_by_role("alert")).to_have_count(0)
    # It may have asked the new model to smooth, before it knew of it.
    tab.complaints = [own for own in tab.complaints if "status of 422" not in own]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_a_long_history_is_thinned_and_zooming_fetches_every_row(browser, service, zone):
    start, values = 1_780_000_000, NOISE + 40 * (np.arange(5000) == 1234)
    create(service, LEVEL, table(t=start + np.arange(5000), y=values), session(zone[:3]))
    with opened(browser, service, timezone_id=zone) as tab:
        page = tab.visit("sessions", zone[:3])
        assert tab.trace("y", "Readings")["y"] == values[-300:].tolist()
        page.get_by_label("Local time").check()
        page.get_by_role("button", name="All", exact=True).click()
        assert tab.trace("y", "Outliers")["customdata"] == [values[1234]]
        hour = "20:47" if zone == "UTC" else "02:17"
        assert f"T{hour}:14" in tab.trace("y", "Outliers")["x"][0]
        expect(page.get_by_text("5,000 rows, drawn as")).to_be_visible()

        box = page.locator(".nsewdrag").bounding_box()
        page.mouse.move(box["x"] + 0.15 * box["width"], box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 50, steps=4)
        page.mouse.up()

        shown = tab.trace("y", "Readings", "own.mode === 'markers'")["y"]
        first = values.tolist().index(shown[0])
        assert first == pytest.approx(0.15 * 1.12 * 5000, abs=20)
        assert shown == [v for v in values[first : first + len(shown) + 1] if v < 20]


def test_dropping_the_nile_gives_its_plot_file_command_and_session(tab, service, public_data):
    nile, page = public_data / "nile.csv", tab.visit("file")
    tab.drop("nile.csv", nile.read_text())

    drawn = tab.trace("volume", "Estimate")
    assert drawn["x"] == list(range(1871, 1971))
    # Durbin and Koopman's smoothed level in 1871, and their noise of √15099.
    assert drawn["y"][0] == pytest.approx(1111.7, abs=0.5)
    expect(page.get_by_role("row", name="Sensor noise")).to_contain_text("123")
    with page.expect_download() as saving:
        page.get_by_role("button", name="Download CSV").click()
    assert pl.read_csv(saving.value.path())["volume"].to_list() == drawn["y"]
    command = page.locator("pre", has_text="curl").inner_text()
    printed = subprocess.check_output(["sh", "-c", command], cwd=public_data, env=DIRECT)
    assert printed == saving.value.path().read_bytes()

    page.get_by_role("button", name="Keep as a session").click()
    expect(page.get_by_role("heading", name="nile")).to_be_visible()
    assert ok(service.get(f"{session('nile')}/state"))["mean"]["volume"] == drawn["y"][-1]
    tab.visit("file")
    tab.drop("nile.csv", "year,volume\n1,5\n2,7\n3,6\n")
    page.get_by_role("button", name="Keep as a session").click()
    expect(page.get_by_role("alert")).to_contain_text("is in use")
    assert ok(service.get(f"{session('nile')}/state"))["count"] == 100


def test_a_saved_file_of_several_devices_is_settled_and_kept_apart(tab, service):
    rows = [
        f"0{day}/02/2026 {hour:02}:00;{name};{level + NOISE[24 * day + hour]:.2f}".replace(".", ",")
        for day in (1, 2)
        for hour in range(24)
        for name, level in (("hall", 20), ("cellar", 8))
    ]
    page = tab.visit("file")
    tab.drop("rooms.csv", "\ufeffLogger export\r\n\r\nTime;Room;Temp (°C)\r\n" + "\r\n".join(rows))
    page.get_by_role("button", name="Set “Order of dates”").click()
    page.get_by_label("Order of dates").select_option("dmy")
    assert tab.trace("temp", "Estimate")["y"] == pytest.approx([20] * 48, abs=1)
    page.get_by_label("One of 2 series").select_option("cellar")
    assert tab.trace("temp", "Estimate", "own.y[0] < 15")["x"][-1].startswith("2026-02-02T23:00")
    page.get_by_role("button", name="Keep as sessions").click()
    expect(page.locator("tbody a")).to_have_text(["rooms:cellar", "rooms:hall"])
    tab.was_refused(422)


def test_a_file_s_times_keep_their_meaning_and_its_headings_make_room(tab):
    page, rows = tab.visit("file"), list(enumerate(NOISE[:20]))
    tab.drop("a.csv", "Time (min),outlier,y\n" + "".join(f"{k},0,{y}\n" for k, y in rows))
    assert tab.trace("y", "Estimate")["x"][1] == 60
    expect(page.locator(".xtitle")).to_have_text("Seconds")
    tab.drop("b.csv", "time,z\n" + "".join(f"10:{k:02}:00,{y}\n" for k, y in rows))
    expect(page.get_by_role("alert")).to_contain_text("is not a time")
    page.get_by_label("Time column").select_option(label="None: rows are evenly spaced")
    page.get_by_label("Trend").check()
    expect(page.locator(".tiles")).to_contain_text("z_rate, per row")
    tab.was_refused(422)


def test_names_are_only_ever_text(tab, service):
    name = "<a href='#'>%{x}<b>"
    model = {"kind": "level", "channels": {MARKUP: [name, "y"]}, "measurement_std": 1}
    create(
        service, model, table(t=range(40), y=NOISE[40:80], **{name: NOISE[:40]}), session(MARKUP)
    )
    data = table(**{name: range(12), MARKUP: NOISE[:12]})
    spec = {"kind": "linear", "target": MARKUP, "inputs": [name], "data": data}
    ok(service.put(f"/v1/fits/{quote(MARKUP)}", json=spec), 201)

    page = tab.visit("sessions")
    page.get_by_role("searchbox").fill("<IMG")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    tab.trace(MARKUP, "Estimate")
    page.locator(".nsewdrag").hover()
    expect(page.locator(".hoverlayer")).to_contain_text(name)
    assert page.locator("main img, .chart a").count() == 0
    tab.visit("fits", MARKUP)
    expect(page.locator(".xtitle").first).to_have_text(name)
    expect(page.locator(".ytitle").first).to_have_text(MARKUP)
    assert page.locator("main img, .chart a").count() == 0


def test_the_policy_stops_markup_that_got_in(tab):
    page = tab.visit("sessions")
    page.evaluate("document.body.innerHTML = '<svg onload=alert(1)><script>alert(2)</script>'")
    page.evaluate("document.body.innerHTML = '<details open ontoggle=alert(3)>'")
    page.wait_for_timeout(200)
    assert tab.complaints
    assert all("Content Security Policy" in own for own in tab.complaints)
    tab.complaints.clear()


def test_sessions_are_searched_and_paged_by_keyboard(tab, service):
    ok(service.put("/v1/models/pen", json=LEVEL), 201)
    rows = [{"session": f"{k:02}", "y": k + 0.123} for k in range(60)]
    ok(service.post("/v1/models/pen/measurements", json=rows))
    page = tab.visit("sessions")
    page.get_by_role("link", name="API").focus()
    page.keyboard.press("Tab")
    page.keyboard.type("PEN:")
    expect(page.locator("tbody a")).to_have_text([f"pen:{k:02}" for k in range(25)])
    page.get_by_role("button", name="Next").press("Enter")
    expect(page.get_by_role("row", name="pen:31")).to_contain_text(
        re.compile(r"31\.1 ± 1\.0.*(now|ago)")
    )
    page.get_by_role("link", name="pen:31").press("Enter")
    expect(page.get_by_text("follows the model pen")).to_be_visible()
    page.go_back()
    expect(page.locator("tbody a").first).to_have_text("pen:25")
    page.get_by_role("searchbox").fill("%")
    expect(page.get_by_text("No name holds “%”.")).to_be_visible()
    tab.visit("sessions", "absent")
    expect(page.get_by_role("alert")).to_contain_text("There is no session 'absent'")
    tab.was_refused(404)


def test_every_kind_has_a_page_that_fits_a_dark_phone(browser, service):
    reference = ok(service.get("/openapi.json"))["paths"]
    pages = []
    for collection in ("sessions", "fits", "classifiers"):
        body = reference[f"/v1/{collection}/{{name}}"]["put"]["requestBody"]["content"]
        for kind, example in body["application/json"]["examples"].items():
            if kind in (*KINDS, *FIT_KINDS, "lda") and (collection, kind) != (
                "classifiers",
                "mixture",
            ):
                ok(service.put(f"/v1/{collection}/{kind}", json=example["value"]), 201)
                pages.append((collection, kind))
    for kind in KINDS:
        channels = ok(service.get(f"{session(kind)}/diagnostics"))["channels"]
        readings = dict.fromkeys(channels, np.abs(NOISE[:30]).round())
        post(service, table(t=np.arange(30), **readings), session(kind))
    with opened(browser, service, color_scheme="dark", **PHONE) as tab:
        for collection, kind in pages:
            page = tab.visit(collection, kind)
            expect(page.locator("h1")).to_have_text(kind)
            expect(page.locator(".chart .trace :is(.point, .js-line)").first).to_be_attached()
            expect(page.get_by_role("alert")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") == 360, kind
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 20, 27)"


def test_a_fit_shows_its_data_curve_residuals_and_scores(tab, service):
    x = np.linspace(0, 3, 40)
    y = x**2 + NOISE[:40] / 5
    select = {"by": "bic", "over": {"degree": [1, 2, 3]}}
    spec = {"kind": "linear", "target": "y", "inputs": ["x"], "select": select}
    ok(service.put("/v1/fits/curve", json=spec | {"data": table(x=x, y=y)}), 201)
    page, parabola = tab.visit("fits", "curve"), np.polynomial.Polynomial.fit(x, y, 2)
    assert tab.trace("y by x", "Data")["y"] == y.tolist()
    curve = tab.trace("y by x", "Curve")
    assert curve["y"] == pytest.approx(parabola(np.array(curve["x"])))
    assert tab.trace("Residuals", "")["y"] == pytest.approx(y - parabola(x))
    assert tab.trace("Score by degree", "Chosen")["x"] == [2]
    expect(page.get_by_text("3 candidates, best first. A lower score")).to_be_visible()

    data = table(x=x, y=1000 + NOISE[:40] / 500, y_std=np.full(40, 0.001))
    spec = {"kind": "linear", "target": "y", "inputs": ["x"], "data": data}
    answer = ok(service.put("/v1/fits/known", json=spec), 201)
    tab.visit("fits", "known")
    low, high = answer["interval"]["intercept"]
    expect(page.get_by_role("row", name="intercept")).to_contain_text(f"{low:.5f} to {high:.5f}")
    expect(page.locator(".tiles")).to_contain_text(f"errors given{answer['residual_std']:.3g}")


def test_a_classifier_shows_its_confusion_and_calibration(tab, service):
    data = table(x=NOISE[:200], label=np.where(NOISE[:200] + NOISE[200:400] > 0, "up", "down"))
    spec = {"kind": "lda", "target": "label", "data": data}
    answer = ok(service.put("/v1/classifiers/side", json=spec), 201)
    page = tab.visit("classifiers", "side")
    counts = [str(n) for row in answer["confusion"].values() for n in row.values()]
    expect(page.locator(".matrix td")).to_have_text(counts)
    bands = [row for row in answer["calibration"]["rows"] if row["class"] == "up"]
    assert tab.trace("Calibration", "up")["y"] == column(bands, "observed")


def test_it_asks_for_the_key_and_never_shows_it(browser, tmp_path):
    keys = os.environ | {"ESTIMAND_API_KEY": "full-secret", "ESTIMAND_READ_KEY": "read-secret"}
    tank = ROOT / "examples" / "tank.csv"
    with serving(tmp_path / "s.db", env=keys) as (_, service), opened(browser, service) as tab:
        page = tab.visit("sessions")
        page.get_by_label("Key", exact=True).fill("wröng")
        page.keyboard.press("Enter")
        expect(page.get_by_text("That key was not accepted.")).to_be_visible()
        page.keyboard.press("Escape")
        page.get_by_role("button", name="Enter the key").click()
        page.get_by_label("Key", exact=True).fill("read-secret")
        page.keyboard.press("Enter")
        expect(page.get_by_text("No sessions yet")).to_be_visible()

        tab.visit("file").set_input_files("input[type=file]", tank)
        page.get_by_role("button", name="Keep as a session").click()
        expect(page.get_by_role("alert")).to_contain_text("change nothing")
        spec = re.search(r"spec=(.*)'", page.locator("pre", has_text="curl").inner_text())[1]
        service.headers["Authorization"] = "Bearer read-secret"
        rows = filtered_file(service, json.loads(spec), tank, smoothed=True)["rows"]
        assert tab.trace("depth", "Estimate")["y"] == column(rows, "depth")
        assert "secret" not in page.content() + "".join(tab.requests)
        assert page.evaluate("localStorage.length") == 0
        tab.was_refused(401, 403)
