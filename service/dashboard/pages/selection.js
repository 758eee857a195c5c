// The candidates that `select` tried, for fits and classifiers.

import { chart, colour, dots, titled } from "../chart.js";
import { card, div, el, note, table } from "../dom.js";
import { counted, number } from "../format.js";

const MOST_ROWS = 30;

const text = (value) => (typeof value === "string" ? value : Array.isArray(value) ? value.map(text).join(", ") || "none" : JSON.stringify(value));

/** A node, and what draws its chart once the node is on the page. */
export function selection({ candidates, selected }, signal) {
  if (!candidates) return { node: null, draw() {} };
  const keys = Object.keys(selected);
  const won = (own) => keys.every((key) => JSON.stringify(own[key]) === JSON.stringify(selected[key]));
  const scored = candidates.filter((own) => own.score != null);
  const best = candidates.find(won);
  // The answer does not say which way its score goes, but its winner shows that.
  const sign = scored.some((own) => own.score < best.score) ? -1 : 1;
  const ranked = [...scored.sort((a, b) => sign * (a.score - b.score)), ...candidates.filter((own) => own.score == null)];
  const rows = ranked.slice(0, MOST_ROWS).map((own) => {
    const cells = [...keys.map((key) => text(own[key])), own.score == null ? el("td", { class: "reason" }, own.reason ?? "no score") : number(own.score)];
    return won(own) ? cells.map((cell, place) => el("span", { class: "chosen" }, cell, !place && " (chosen)")) : cells;
  });
  const rest = ranked.length > MOST_ROWS && note(`And ${counted(ranked.length - MOST_ROWS, "worse candidate")}.`);
  const list = card("Selection", note(`${counted(candidates.length, "candidate")}, best first. A ${sign > 0 ? "lower" : "higher"} score is better.`), table("figures", [...keys, "Score"], rows), rest);
  const [key] = keys;
  if (keys.length > 1 || scored.length < 3 || !scored.every((own) => typeof own[key] === "number")) return { node: list, draw() {} };

  const plot = chart(`Score by ${key}`, { signal });
  const along = scored.sort((a, b) => a[key] - b[key]);
  const [x, y] = [key, "score"].map((name) => along.map((own) => own[name]));
  const type = (values, ratio) => (Math.min(...values) > 0 && Math.max(...values) > ratio * Math.min(...values) ? "log" : "linear");
  const figure = () => ({
    traces: [
      dots(null, x, y, "reading", { mode: "lines+markers", line: { color: colour("reading", 0.6), width: 1.5 }, hovertemplate: "%{x}: %{y:.4~g}<extra></extra>" }),
      dots("Chosen", [best[key]], [best.score], "accent", { marker: { size: 11, color: colour("accent") }, hoverinfo: "skip" }),
    ],
    layout: { xaxis: { ...titled(key), type: type(x, 100), tickvals: x.length <= 12 ? x : undefined }, yaxis: { type: type(y, 30), dtick: type(y, 30) === "log" ? 1 : undefined } },
  });
  return { node: div("halves", list, plot.node), draw: () => plot.draw(figure) };
}
