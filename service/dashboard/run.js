// What the pages of a session and of a file both show: a run's charts, state and noise.

import { chart } from "./chart.js";
import { card, check, div, el, json, note, refill, table, tiles } from "./dom.js";
import { figures, number, seconds } from "./format.js";
import { panelsOf } from "./figures.js";
import { successive } from "./pace.js";

const SHOWN_AT_FIRST = 3;
const MOST_TILES = 12;
const LEARNED = {
  measurement_std: "Sensor noise",
  process_std: "Real change",
  damping: "Rate fades over",
  resolution: "Smallest step",
};

/** As many rows as a chart has use for. */
export const POINTS = 2000;

export function isDiscrete(model) {
  if (model.kind === "switching") return isDiscrete(Object.values(model.modes)[0]);
  return model.kind === "regression" ? !model.time_unit : "transition" in model;
}

export const inSeconds = (rows) => rows.map((row) => ({ ...row, t: seconds(row.t) }));

/** `draw(run)` shows the first few charts, and a box to tick for each of the rest. */
export function runCharts(page, onzoom) {
  const [plots, picker] = [div("stack"), div("stack")];
  const choices = new Map();
  const renewed = successive(page);
  let charts = [];
  let latest = null;

  function draw(run) {
    const panels = run.rows.length ? panelsOf(run) : [];
    const wanted = (panel) => choices.get(panel.title) ?? panels.indexOf(panel) < SHOWN_AT_FIRST;
    const shown = panels.filter(wanted);
    latest = run;
    refill(picker, panels.map((panel) => panel.title), () => {
      const boxes = panels.map((panel) => check(panel.title, {
        checked: wanted(panel),
        onchange(event) {
          choices.set(panel.title, event.target.checked);
          draw(latest);
        },
      }));
      return panels.length > SHOWN_AT_FIRST && card("Charts to show", div("actions choices", boxes));
    });
    refill(plots, shown.map((panel) => panel.title), () => {
      const signal = renewed();
      charts = shown.map((panel, place) => chart(panel.title, { tall: !place, signal, onzoom: panel.timeless ? null : onzoom }));
      return charts.map((own) => own.node);
    });
    return Promise.all(charts.map((own, place) => own.draw(() => shown[place].figure(run))));
  }

  return { node: div("stack", plots, picker), draw };
}

function timeUnit({ time_unit: unit = "1s" }) {
  return typeof unit === "number" ? `${unit} s` : unit.replace(/^1(?=[a-z])/, "").replace(/^m$/, "min");
}

/** `per` names the unit of time, for times that are not truly seconds. */
export function stateTiles(model, state, per = timeUnit(model)) {
  const rated = ["trend", "gps", "rate"].includes(model.kind) && !model.exposure;
  const label = (name) => (rated && /_(rate|speed)$/.test(name) ? `${name}, ${model.kind === "gps" ? "metres " : ""}per ${per}` : name);
  return tiles(figures(state).slice(0, MOST_TILES).map(([name, figure]) => [label(name), figure]));
}

export function noiseCard(model, learned, per) {
  if (!learned) return null;
  const gps = model.kind === "gps";
  const units = { damping: per ? ` × ${per}` : " s", resolution: gps ? "°" : "" };
  const unit = (key, name) => (gps && key === "measurement_std" ? (name === "speed" ? " m/s" : " m") : (units[key] ?? ""));
  const rows = Object.entries(learned).flatMap(([key, values]) =>
    Object.entries(typeof values === "object" ? values : { "": values }).map(([name, value]) => [
      [LEARNED[key] ?? key, " ", el("span", { class: "muted" }, name)],
      typeof value === "number" ? `${number(value, 3)}${unit(key, name)}` : String(value),
    ]),
  );
  const moves = gps ? "speed" : model.kind === "trend" ? (model.acceleration ? "acceleration" : "rate") : "value";
  const step = isDiscrete(model) ? "step" : (per ?? `time unit (${model.time_unit ?? "1s"})`);
  return card(
    "Learned noise",
    table("figures", null, rows),
    note(
      learned.measurement_std != null && "Sensor noise is how far a reading typically lies from the truth. ",
      learned.process_std != null && `Real change is how far the true ${moves} typically moves in one ${step}.`,
    ),
    el("details", {}, el("summary", {}, "To paste into a model"), json(learned)),
  );
}
