// A stored fit: its rows, curve and band, residuals, parameters and selection.

import { call, item } from "../api.js";
import { EXACT, band, chart, colour, dots, line, titled } from "../chart.js";
import { clock } from "../clock.js";
import { badge, card, div, el, empty, field, fill, findings, folded, json, note, select, shaded, table, tiles } from "../dom.js";
import { counted, estimate, interval, number, percent, plusMinus, whole } from "../format.js";
import { successive } from "../pace.js";
import { selection } from "./selection.js";

const CURVE_POINTS = 300;
const MOST_ROWS = 100;
const HOVER = { hovertemplate: "%{x}, %{y:.6~g}" };
const FIGURES = {
  r2: ["Variance explained (R²)", (value) => (value < 1 && value > 0.9999 ? "> 0.9999" : number(value))],
  residual_std: ["Noise of a reading", (value) => number(value, 3)],
  misfit: ["Misses ÷ the errors given", (value) => number(value, 3)],
  held_out_std: ["Error on held-out rows", (value) => number(value, 3)],
  aic: ["AIC", (value) => number(value, 5)],
  bic: ["BIC", (value) => number(value, 5)],
};

const column = (rows, name) => rows.map((row) => row[name]);

/** Predictions along the one input. There are none if they look back on earlier rows. */
async function curve(path, spec, { ranges }, signal) {
  const [[input, [low, high]] = [null, []], ...others] = Object.entries(ranges);
  if (!input || others.length || !spec.target || Object.keys(spec.lags ?? {}).length || !(high > low)) return null;
  const x = Array.from({ length: CURVE_POINTS }, (_, step) => low + ((high - low) * step) / (CURVE_POINTS - 1));
  const { rows } = await call(`${path}/predict`, { method: "POST", json: { columns: { [input]: x } }, signal });
  return { input, x, rows };
}

/** Each figure is a title, and a function that gives its traces. */
function targetFigures(target, { rows, dated }, along) {
  const used = rows.filter((row) => row[`${target}_residual`] != null);
  const { place, axis } = along ? clock(dated.includes(along.input), false, along.input) : clock(false, false, `${target}, as fitted`);
  const x = column(used, along ? along.input : `${target}_expected`).map(place);
  const fitted = along ? along.rows : used.toSorted((a, b) => a[`${target}_expected`] - b[`${target}_expected`]);
  const grid = along ? along.x.map(place) : column(fitted, `${target}_expected`);
  const own = (end) => column(fitted, target + end);
  // The curve's band has the quantile of the readings' band, which may be Student's.
  const narrowed = (end) => fitted.map((row) => {
    const [middle, share] = [row[`${target}_expected`], row[`${target}_curve_std`] / row[`${target}_expected_std`]];
    return row[target + end] == null || !(share >= 0) ? null : middle + (row[target + end] - middle) * share;
  });
  const text = fitted.map((row) => plusMinus(row[`${target}_expected`], row[`${target}_curve_std`]));
  const data = () => ({
    traces: [
      dots("Data", x, column(used, target), "reading", { hovertemplate: `%{x}, %{y:${EXACT}}` }),
      band("95% of readings", grid, own("_low"), own("_high"), "accent", 0.12),
      ...(along ? [{ ...band("95% band of the curve", grid, narrowed("_low"), narrowed("_high"), "accent", 0.3), key: ["solid", "accent"] }] : []),
      line(along ? "Curve" : "Perfect fit", grid, own("_expected"), "accent", { text, hovertemplate: "%{x}, %{text}" }),
    ],
    layout: { xaxis: axis, yaxis: titled(target) },
  });
  const residuals = () => ({
    traces: [dots(null, x, column(used, `${target}_residual`), "reading", HOVER)],
    layout: { xaxis: axis, yaxis: { ...titled("Measured − fitted"), zeroline: true, zerolinecolor: colour("accent") } },
  });
  if (!used.length) return along ? [[`${target} by ${along.input}`, data]] : [];
  return [[along ? `${target} by ${along.input}` : `${target}, measured against fitted`, data], ["Residuals", residuals]];
}

/** With no target: the rows on their first two factors or inputs, by group if they have one. */
function scatterFigures({ rows, ranges }) {
  if (!rows.length) return [];
  const factors = ["factor0", "factor1"].filter((name) => name in rows[0]);
  const [across, up] = factors.length ? factors : [...Object.keys(ranges), "log_density"];
  const groups = [...new Set(column(rows, "most_likely"))].sort();
  const trace = (own, label, hue) => dots(label, column(own, across), up in rows[0] ? column(own, up) : own.map(() => 0), hue, HOVER);
  const figure = () => ({
    traces: groups.length > 1 ? groups.map((group, hue) => trace(rows.filter((row) => row.most_likely === group), `Group ${group}`, hue)) : [trace(rows, null, "accent")],
    layout: { xaxis: titled(across), yaxis: up in rows[0] ? titled(up) : { visible: false } },
  });
  return [[factors.length ? "Rows by factor" : "Rows", figure]];
}

/** With a column of errors, `residual_std` is a multiple of them, and no noise in the target's unit. */
function headline(report) {
  const figures = report.chi2 == null ? report : { ...report, residual_std: null, misfit: Math.sqrt(report.chi2 / report.residual_dof) };
  return Object.entries(FIGURES).filter(([key]) => Number.isFinite(figures[key])).map(([key, [label, shown]]) => [label, shown(figures[key])]);
}

function parameters({ names, mean, std, interval: ends }) {
  const rows = names.slice(0, MOST_ROWS).map((name) => [name, estimate(mean[name], std[name]), ends?.[name] && interval(ends[name], std[name])]);
  return card("Parameters", table("figures", ["Name", "Estimate ± std", "95% interval"], rows), names.length > MOST_ROWS && note(`And ${whole(names.length - MOST_ROWS)} more.`));
}

/** The tables that only some kinds of fit have. */
function particulars(report) {
  const shares = Object.entries(report.explained_variance_ratio ?? {});
  const groups = Array.isArray(report.components) ? report.components : [];
  const inputs = Object.keys(groups[0]?.mean ?? {}).slice(0, 4);
  const pair = (own) => [`${own.first} and ${own.second}`, shaded(number(own.r, 3), Math.abs(own.r)), number(own.delay), number(own.delayed_r, 3)];
  return [
    report.mean && report.names?.length > 0 && parameters(report),
    report.length_scale && card("Length scales", table("figures", null, Object.entries(report.length_scale).slice(0, MOST_ROWS).map(([name, own]) => [name, number(own)]))),
    shares.length > 0 && card("Factors", table("figures", ["Factor", "Share of variance"], shares.slice(0, MOST_ROWS).map(([, share], place) => [`factor${place}`, percent(share)]))),
    groups.length > 0 && card("Groups", table("figures", ["Group", "Weight", ...inputs], groups.map((own, place) => [String(place), percent(own.weight), ...inputs.map((name) => estimate(own.mean[name], own.std[name]))]))),
    report.pairs && card("Pairs", table("matrix", ["Columns", "R", "Delay in rows", "R at that delay"], report.pairs.slice(0, MOST_ROWS).map(pair))),
  ];
}

export async function fit({ root, signal: page, name }) {
  const path = item("fits", name);
  fill(root, el("h1", {}, name), note("Loading…"));
  const [answer, sample] = await Promise.all([call(path, { signal: page }), call(`${path}/rows`, { signal: page })]);
  const along = await curve(path, answer.spec, sample, page);
  const targets = [answer.spec.target ?? []].flat();
  const [body, next] = [div("stack"), successive(page)];
  const chosen = selection(answer, page);

  function show(target) {
    const signal = next();
    const report = answer.targets?.[target] ?? answer;
    const figures = target ? targetFigures(target, sample, along) : scatterFigures(sample);
    const charts = figures.map(([title], place) => chart(title, { tall: !place, signal }));
    const sampled = sample.rows.length < report.count && note(`The charts show ${whole(sample.rows.length)} of the rows, drawn at random.`);
    const unseen = empty("This fit keeps none of its rows", el("p", {}, "To see them here, delete it and store it again."));
    const sentences = [...new Set([...(answer.findings ?? []), ...(report.findings ?? [])])];
    fill(
      body,
      tiles([["Rows", `${whole(report.count)}${report.dropped ? ` (${whole(report.dropped)} left out)` : ""}`], ...headline(report).slice(0, 3)]),
      div("columns",
        div("stack", charts.map((own) => own.node), sample.rows.length ? sampled : unseen, particulars(report)),
        div("stack", findings(sentences, "The checks found nothing amiss."), folded("Spec", json(answer.spec)))),
    );
    charts.forEach((own, place) => own.draw(figures[place][1]));
  }

  const picker = targets.length > 1 && field(`One of ${counted(targets.length, "target")}`, select({ onchange: (event) => show(event.target.value) }, targets.map((own) => [own, own])));
  const method = answer.spec.method && badge(answer.spec.method);
  fill(root, div("heading", el("h1", {}, name), badge(answer.spec.kind), method), picker && div("actions", picker), body, chosen.node);
  show(targets[0]);
  chosen.draw();
}
