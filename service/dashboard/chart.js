// A card with a Plotly chart in it. Titles and legends are the page's own, so they stay text.

import { div, el, fill, problem, refill } from "./dom.js";

const dark = matchMedia("(prefers-color-scheme: dark)");
const touch = matchMedia("(pointer: coarse)");
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false, showAxisDragHandles: false };
// Plotly is large, so it loads while the page is already in use.
const loaded = document.readyState === "complete" || new Promise((done) => addEventListener("load", done));

/** The format of a reading under the pointer: every digit that a sensor may have given. */
export const EXACT = ".12~g";

/** Plotly reads tags in its text, and fields in its templates. */
export const literal = (text) => String(text).replace(/[&<>%$]/g, (sign) => `&#${sign.charCodeAt(0)};`);

/** A colour of the style sheet by name, or of its series by number. */
export function colour(which, opacity = 1) {
  const named = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const series = typeof which === "number" && named("series").split(" ");
  const hex = series ? series[which % series.length] : named(which);
  return `rgba(${[1, 3, 5].map((place) => parseInt(hex.slice(place, place + 2), 16))},${opacity})`;
}

// Each trace may have `key`, its shape and colour in the legend, which its `label` then names.

export function line(label, x, y, hue, { dash, ...more } = {}) {
  return { label, key: ["line", hue], x, y, mode: "lines", line: { color: colour(hue), width: 2, dash, simplify: false }, ...more };
}

export function dots(label, x, y, hue, { marker, ...more } = {}) {
  const [size, opacity] = x.length > 200 ? [3.5, 0.55] : [6, 0.7];
  return { label, key: ["dot", hue], x, y, mode: "markers", marker: { color: colour(hue, opacity), size, ...marker }, ...more };
}

/** One closed shape for each stretch in which both edges are known. */
export function band(label, x, low, high, hue, opacity = 0.22) {
  const shape = { x: [], y: [] };
  for (let start = 0, end = 0; start < x.length; start = ++end) {
    while (end < x.length && low[end] != null && high[end] != null) end++;
    if (end === start) continue;
    const along = x.slice(start, end);
    shape.x.push(...along, ...along.reverse(), null);
    shape.y.push(...high.slice(start, end), ...low.slice(start, end).reverse(), null);
  }
  return { label, key: ["area", hue], ...shape, mode: "none", fill: "toself", fillcolor: colour(hue, opacity), hoverinfo: "skip" };
}

export const titled = (text) => ({ title: { text: literal(text), standoff: 8 } });

function styled({ xaxis, yaxis, ...more }) {
  const axis = { gridcolor: colour("line", 0.6), linecolor: colour("line"), zeroline: false, automargin: true, exponentformat: "e", minexponent: 6 };
  const font = { family: "system-ui, sans-serif", size: 12 };
  return {
    margin: { l: 52, r: 8, t: 6, b: 24 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { ...font, color: colour("muted") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("edge"), font: { ...font, color: colour("text") }, namelength: -1 },
    showlegend: false,
    // On a touch screen, dragging scrolls the page.
    dragmode: touch.matches ? false : "zoom",
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...more,
  };
}

/**
 * `draw(figure)` takes a function that gives `{traces, layout}`, and calls it again if the theme
 * changes. With `onzoom`, zooming is the caller's: it gets the new range, or null to start over.
 */
export function chart(title, { tall = false, onzoom, signal }) {
  const legend = div("legend");
  const plot = el("div", { class: tall ? "chart tall" : "chart", role: "img", "aria-label": `Chart of ${title}` });
  const node = el("section", { class: "card" }, div("heading", el("h2", {}, title), legend), plot);
  let figure = null;
  let width = 0;
  let dragging = false;
  let overdue = false;

  async function render() {
    await loaded;
    if (!window.Plotly) return fill(plot, problem(new Error("The plotting library did not load. Reload the page.")));
    // Drawing would take away the box that is being dragged.
    overdue = dragging;
    if (signal.aborted || !plot.isConnected || dragging) return;
    const { traces, layout } = figure();
    const keys = traces.filter((own) => own.label && own.x.length).map((own) => [own.label, own.key[0], colour(own.key[1])]);
    refill(legend, keys, () => keys.map(([label, shape, hue]) => {
      const swatch = el("i", { class: shape });
      swatch.style.color = hue;
      return el("span", {}, swatch, label);
    }));
    const fresh = !plot.on;
    const data = traces.map(({ label, key, ...own }) => ({ name: literal(label ?? ""), ...own }));
    const size = { width: (width = plot.clientWidth), height: plot.clientHeight };
    await Plotly.react(plot, data, styled({ ...size, ...layout }), { ...CONFIG, doubleClick: !onzoom && "reset" });
    if (fresh && onzoom) {
      plot.on("plotly_relayout", (change) => "xaxis.range[0]" in change && onzoom([change["xaxis.range[0]"], change["xaxis.range[1]"]]));
      plot.on("plotly_doubleclick", () => onzoom(null));
    }
  }

  function release() {
    dragging = false;
    // Plotly has yet to see this event, and to zoom.
    setTimeout(() => overdue && render());
  }

  const sizes = new ResizeObserver(() => width && plot.clientWidth && plot.clientWidth !== width && render());
  sizes.observe(plot);
  dark.addEventListener("change", render, { signal });
  plot.addEventListener("pointerdown", () => (dragging = true), { capture: true });
  // A context menu swallows the release of its button.
  for (const type of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(type, release, { signal, capture: true });
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    if (plot.on) Plotly.purge(plot);
  });
  return { node, draw: (given) => ((figure = given), render()) };
}
