// The figures of a run: history rows, and perhaps forecast rows, for one quantity at a time.
// A run is `{model, state, rows, ahead, dense, clock, span}`, with each row's time in seconds.

import { EXACT, band, colour, dots, line, titled } from "./chart.js";
import { number, plusMinus } from "./format.js";

const Z95 = 1.96;
const FAN = [Z95, 1.282, 0.674]; // 95%, 80% and 50%
const METRES_A_DEGREE = 111_195;
// None is like the estimate, the forecast or an outlier.
const SENSOR_HUES = [1, 3, 7, 5, 6];
const LIMITS = { rate: [0, Infinity], categories: [0, 1] };
// A gap is an outage if it is this many usual gaps long, and this share of the time in view.
const [OUTAGE_GAPS, OUTAGE_SHARE] = [10, 0.03];

const column = (rows, name) => rows.map((row) => row[name] ?? null);
const places = (run, rows) => rows.map((row) => run.clock.place(row.t));
const known = (values) => values.filter((value) => value != null);
const extent = (values) => values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

/** With an empty row in each outage. A line or a band across it would claim to know that time. */
function parted(rows) {
  const gaps = rows.map((row, place) => row.t - (rows[place - 1] ?? row).t);
  const sorted = gaps.filter(Boolean).sort((a, b) => a - b);
  const longest = Math.max(OUTAGE_GAPS * sorted[sorted.length >> 1], OUTAGE_SHARE * (rows.at(-1)?.t - rows[0]?.t));
  return rows.flatMap((row, place) => (gaps[place] > longest ? [{ __proto__: null, t: row.t - gaps[place] / 2 }, row] : row));
}

function edges(rows, name, z) {
  const edge = (sign) => rows.map((row) => (row[`${name}_std`] == null ? null : row[name] + sign * z * row[`${name}_std`]));
  return [edge(-1), edge(1)];
}

function channelsOf(row) {
  const names = Object.keys(row).filter((name) => name.endsWith("_measured")).map((name) => name.slice(0, -9));
  return names.filter((name) => `${name}_z` in row && `${name}_expected_std` in row);
}

/** A row is flagged as a whole. Its channels that are far out or out of range are the cause. */
function isOutlier(model, row, channel) {
  const cause = (name) => {
    const [low, high] = Object.hasOwn(model.range ?? {}, name) ? model.range[name] : [];
    const value = row[`${name}_measured`];
    return value != null && (Math.abs(row[`${name}_z`]) > (model.outlier_z ?? 5) || value < (low ?? value) || value > (high ?? value));
  };
  return row.outlier && (cause(channel) || !channelsOf(row).some(cause));
}

/** All of `core`, and of `wide` as much as leaves the core a fair share of the height. */
function heightRange(core, wide) {
  const [wideLow, wideHigh] = extent(known(wide));
  const [low, high] = known(core).length ? extent(known(core)) : [wideLow, wideHigh];
  if (!(high >= low)) return undefined;
  const room = high - low || (wideHigh > wideLow ? wideHigh - wideLow : Math.abs(low) / 10 || 1);
  const from = Math.max(Math.min(low, wideLow), low - 0.6 * room);
  const to = Math.min(Math.max(high, wideHigh), high + 0.6 * room);
  const margin = 0.05 * (to - from || room);
  return [from - margin, to + margin];
}

function readings(run, channel, label, hue) {
  const name = `${channel}_measured`;
  const measured = run.rows.filter((row) => row[name] != null);
  const flagged = measured.filter((row) => isOutlier(run.model, row, channel));
  const usual = measured.filter((row) => !isOutlier(run.model, row, channel));
  const drawn = run.dense ? parted(usual) : usual;
  const trace = dots(label, places(run, drawn), column(drawn, name), hue, { hovertemplate: `%{y:${EXACT}}` });
  // So many dots are slow to draw, and those of a thinned run would look like two signals.
  if (run.dense) Object.assign(trace, { mode: "lines", key: ["area", hue], line: { color: colour(hue, 0.35), width: 1 } });
  return { trace, flagged: flagged.map((row) => [row.t, row[name]]) };
}

/** Those that are off the scale point at it from the edge. */
function outliers(run, flagged, [low, high] = []) {
  const inset = 0.025 * (high - low);
  const y = flagged.map(([, value]) => Math.min(Math.max(value, low + inset), high - inset));
  const symbol = flagged.map(([, value], place) => (value > y[place] ? "triangle-up" : value < y[place] ? "triangle-down" : "x"));
  return dots("Outliers", flagged.map(([time]) => run.clock.place(time)), y, "bad", {
    key: ["cross", "bad"],
    marker: { symbol, size: flagged.length > 100 ? 5 : 8, color: colour("bad") },
    customdata: flagged.map(([, value]) => value),
    hovertemplate: `%{customdata:${EXACT}}`,
  });
}

function curve(label, run, rows, name, hue, dash) {
  const text = rows.map((row) => plusMinus(row[name], row[`${name}_std`]));
  const mode = known(column(rows, name)).length === 1 ? "markers" : "lines";
  return line(label, places(run, rows), column(rows, name), hue, { dash, mode, text, hovertemplate: "%{text}" });
}

function overTime(run, yaxis, more) {
  const range = run.span?.map(run.clock.place);
  return { xaxis: { ...run.clock.axis, range, autorange: !range }, yaxis: { fixedrange: true, ...yaxis }, hovermode: "x unified", ...more };
}

/** The column `name`, which is a state or else what a channel was expected to read, and its `sensors`. */
function quantity(run, name, sensors, isState) {
  // Thinning keeps every spike, and with it the doubt that lasted for one row.
  const calm = run.dense ? run.rows.filter((row) => !row.outlier) : [];
  const rows = parted(calm.length > run.rows.length / 4 ? calm : run.rows);
  const read = sensors.map((channel, place) => (sensors.length > 1 ? readings(run, channel, channel, SENSOR_HUES[place % SENSOR_HUES.length]) : readings(run, channel, "Readings", "reading")));
  const flagged = read.flatMap((own) => own.flagged);
  const normal = !run.state.interval && !run.state.probabilities;
  const [least, most] = LIMITS[run.model.kind] ?? [-Infinity, Infinity];
  const possible = (edge) => edge.map((value) => value && Math.min(Math.max(value, least), isState ? most : Infinity));
  const [low, high] = edges(rows, name, normal ? Z95 : 2).map(possible);
  const ahead = isState && run.ahead.length ? [run.rows.at(-1), ...run.ahead] : run.ahead;
  const stated = isState ? `${name}_interval` : sensors[0];
  const fan = `${stated}_low` in (run.ahead[0] ?? {})
    ? [[run.ahead, column(run.ahead, `${stated}_low`), column(run.ahead, `${stated}_high`)]]
    : FAN.map((z) => [ahead, ...edges(ahead, name, z)]);
  // The first estimates of a rate, from two or three readings, would dwarf the rest.
  const errors = known(column(rows, `${name}_std`)).sort((a, b) => a - b);
  const settled = rows.filter((row) => !(row[`${name}_std`] > 5 * errors[errors.length >> 1]));
  const range = heightRange(
    [...column(settled, name), ...read.flatMap((own) => own.trace.y), ...column(run.ahead.slice(0, 1), name)],
    [...possible(edges(settled, name, Z95).flat()), ...fan[0].slice(1).flat(), ...flagged.map(([, value]) => value)],
  );
  const traces = [
    ...read.map((own) => own.trace),
    band(normal ? "95% band" : "± 2 std", places(run, rows), low, high, "accent"),
    curve(isState ? "Estimate" : "Expected", run, rows, name, "accent"),
    ...fan.map(([own, ...ends]) => band(null, places(run, own), ...ends, "forecast", fan.length > 1 ? 0.14 : 0.22)),
    curve("Forecast", run, ahead, name, "forecast", "dash"),
    outliers(run, flagged, range),
  ];
  const annotations = range ? [] : [{ text: "Not known yet", xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false }];
  return { traces, layout: overTime(run, { range, visible: Boolean(range) }, { annotations }) };
}

function probabilities(run) {
  const rows = [...run.rows, ...run.ahead];
  const traces = Object.keys(run.state.probabilities).map((name, hue) =>
    line(name, places(run, rows), column(rows, `p_${name}`), hue, {
      key: ["solid", hue],
      line: { width: 0, color: colour(hue) },
      stackgroup: "all",
      fillcolor: colour(hue, 0.75),
      hovertemplate: "%{y:.1%}",
    }),
  );
  const [x0, x1] = places(run, [run.rows.at(-1), rows.at(-1)]);
  const label = { text: "Forecast", textposition: "top center", font: { color: colour("text") } };
  const veil = { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor: colour("card", 0.5), line: { width: 0 }, label };
  return { traces, layout: overTime(run, { range: [0, 1], tickformat: ".0%" }, { shapes: run.ahead.length ? [veil] : [] }) };
}

/** In metres from the newest position, so that both axes have one scale anywhere on Earth. */
function track(run) {
  const here = run.rows.findLast((row) => row.lat != null && row.lon != null) ?? { lat: 0, lon: 0 };
  const trace = (shape, label, rows, end, hue, more) => {
    const fixes = rows.filter((row) => row[`lat${end}`] != null && row[`lon${end}`] != null).map((row) => [row[`lat${end}`], row[`lon${end}`]]);
    const east = fixes.map(([lat, lon]) => (((lon - here.lon + 540) % 360) - 180) * METRES_A_DEGREE * Math.cos((lat * Math.PI) / 180));
    const north = fixes.map(([lat]) => (lat - here.lat) * METRES_A_DEGREE);
    return shape(label, east, north, hue, { text: fixes.map((fix) => fix.map((angle) => `${number(angle, 8)}°`).join(", ")), hovertemplate: "%{text}", ...more });
  };
  const wild = (row) => isOutlier(run.model, row, "lat") || isOutlier(run.model, row, "lon");
  const fixes = trace(dots, "Fixes", run.rows.filter((row) => !wild(row)), "_measured", "reading");
  const path = trace(line, "Estimate", run.rows, "", "accent");
  const onward = trace(line, "Forecast", run.ahead.length ? [here, ...run.ahead] : [], "", "forecast", { dash: "dash" });
  // On two axes, 95% lie within 2.45 standard deviations.
  const turns = here.position_std == null ? [] : Array.from({ length: 49 }, (_, step) => (step * Math.PI) / 24);
  const [x, y] = [Math.cos, Math.sin].map((part) => turns.map((angle) => 2.45 * here.position_std * part(angle)));
  const circle = { ...band("95% circle", [], [], [], "accent", 0.3), x, y };
  const range = (axis) => heightRange([fixes, path, onward, circle].flatMap((own) => own[axis]), []);
  const traces = [
    fixes,
    circle,
    path,
    onward,
    trace(dots, "Outliers", run.rows.filter(wild), "_measured", "bad", { key: ["cross", "bad"], marker: { symbol: "x", size: 8 } }),
    trace(dots, null, [here], "", "accent", { name: "Newest", marker: { size: 9, color: colour("accent") } }),
  ];
  const xaxis = { ...titled("Metres east"), range: range("x") };
  return { traces, layout: { xaxis, yaxis: { ...titled("Metres north"), range: range("y"), scaleanchor: "x" }, uirevision: "kept" } };
}

/** What there is to draw, with the most telling first. Each has a `title` and a `figure(run)`. */
export function panelsOf({ model, state, rows }) {
  const free = new Set(channelsOf(rows[0]).filter((name) => rows.some((row) => row[`${name}_measured`] != null)));
  const grouped = model.kind !== "categories" && !Array.isArray(model.channels ?? []) ? model.channels : {};
  const states = state.names.map((name) => {
    // In a regression, the column t is the time, so the coefficient of t has another heading.
    const heading = name === "t" ? "t_slope" : name;
    const own = model.kind === "regression" || model.kind === "categories" ? [] : Object.hasOwn(grouped, name) ? [grouped[name]].flat() : [name];
    const sensors = own.filter((channel) => free.delete(channel));
    return { title: name, measured: sensors.length > 0, figure: (run) => quantity(run, heading, sensors, true) };
  });
  const channels = [...free].map((name) => ({ title: `${name}, as read`, figure: (run) => quantity(run, `${name}_expected`, [name], false) }));
  const [measured, hidden] = [true, false].map((wanted) => states.filter((own) => own.measured === wanted));
  if (model.kind === "gps") return [{ title: "Track", figure: track, timeless: true }, ...hidden, ...channels, ...measured];
  const chances = state.probabilities ? [{ title: "Probabilities", figure: probabilities }] : [];
  return model.kind === "regression" ? [...channels, ...hidden] : [...chances, ...measured, ...hidden, ...channels];
}
