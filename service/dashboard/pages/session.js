// One session, live. Its events say when to ask again for the span of history that is in view.

import { address, call, curl, events, item } from "../api.js";
import { clock } from "../clock.js";
import { badge, button, check, copyable, div, el, empty, fill, findings, folded, json, link, note, problem, refill, write } from "../dom.js";
import { age, counted, isDate, seconds, whole } from "../format.js";
import { every, pause, refresher, whileVisible } from "../pace.js";
import { POINTS, inSeconds, isDiscrete, noiseCard, runCharts, stateTiles } from "../run.js";

const RECENT = 300;
const LONG = 200_000;
const FORECAST_STEPS = 20;
const FORECAST_SHARE = 0.12;
const PATIENCE = 400;
const LOCAL = "estimand-local-time";
// A Unix time as a double is only so exact, in seconds.
const SLACK = 1e-6;

const smooths = (model) => model.kind !== "switching" && model.method !== "particle";

/** About an eighth of the span in view. `total` is the rows in it, before thinning. */
async function forecast(path, model, rows, total, signal) {
  const [first, last] = [rows[0].t, rows.at(-1).t];
  if (last === first) return [];
  const steps = Math.min(FORECAST_STEPS, total);
  const discrete = isDiscrete(model);
  // A counter's forecast is for the gap that it is given, which should be its readings' own.
  const gap = model.kind === "rate" ? (last - first) / (total - 1) : ((last - first) * FORECAST_SHARE) / steps;
  const every = discrete ? Math.ceil((total * FORECAST_SHARE) / steps) : Math.max(gap, 1e-9).toFixed(9);
  const ahead = inSeconds((await call(`${path}/forecast`, { query: { steps, every }, signal })).rows);
  if (!discrete || model.step) return ahead;
  // Such steps have no length, so they are drawn as far apart as the readings are.
  return ahead.map((row, step) => ({ ...row, t: last + ((step + 1) * every * (last - first)) / (total - 1) }));
}

/** A row to post, with made-up values. */
function sampleRow(model, state, channels) {
  // With no time it would get the server's clock, decades after times that count from zero.
  const counts = state.count > 0 && !isDate(state.t) && !isDiscrete(model) && !model.step;
  const columns = [...channels.slice(0, 4), ...(model.inputs ?? [])].filter((name) => name !== (model.time ?? "t"));
  return JSON.stringify({ ...(counts && { t: Math.floor(state.t) + 1 }), ...Object.fromEntries(columns.map((name) => [name, 1])) });
}

export async function session({ root, signal: page, name }) {
  const path = item("sessions", name);
  fill(root, el("h1", {}, name), note("Loading…"));
  let { model, state, follows, learned } = await call(path, { signal: page });
  // What is in view: "recent", "all", or a span of seconds. `run` is what was last drawn.
  let view = "recent";
  let run = null;

  const [kind, facts, status] = [badge(model.kind), el("p", { class: "muted" }), el("span", { class: "status end", role: "status" }, "Connecting")];
  const [trouble, summary, blank, advice, noise, about, howTo] = Array.from({ length: 7 }, () => div("stack"));
  const vacant = el("div", { hidden: true }, empty("No readings in this span", el("p", {}, "Zoom out, or choose Recent or All.")));
  const caption = el("p", { class: "note end" });
  const charts = runCharts(page, (range) => look(range ? range.map(run.clock.time) : "recent"));
  const recent = button("Recent", () => look("recent"));
  const all = button("All", () => look("all"));
  const moves = [["‹", "Earlier", -0.5, -0.5], ["−", "Zoom out", -0.5, 0.5], ["+", "Zoom in", 0.25, -0.25], ["›", "Later", 0.5, 0.5]];
  const zoom = moves.map(([sign, title, ...shifts]) => button(sign, () => move(...shifts), { title, "aria-label": title }));
  const smoothed = check("Smoothed", { onchange: () => look(view) });
  const local = check("Local time", {
    checked: localStorage.getItem(LOCAL) === "true",
    onchange(event) {
      localStorage.setItem(LOCAL, event.target.checked);
      look(view);
    },
  });
  const controls = div("actions", div("group", recent, all), div("group", zoom), smoothed, local, caption);
  const ticked = (box) => !box.hidden && box.firstChild.checked;
  smoothed.title = "Let each estimate use later readings too";

  function look(wanted) {
    view = wanted;
    recent.ariaPressed = view === "recent";
    all.ariaPressed = view === "all";
    charts.node.ariaBusy = true;
    write(caption, "Loading…");
    plotting.now();
  }

  function move(early, late) {
    const [from, to] = Array.isArray(view) ? view : (run?.measured ?? []);
    if (to > from) look([from + early * (to - from), to + late * (to - from)]);
  }

  function showState() {
    const followed = follows ? ` · follows the model ${follows}` : "";
    write(facts, `${counted(state.count, "row")}${state.count ? ` · last reading: ${age(state.last_measured)}` : ""}${followed}`);
    refill(summary, [state, model], () => state.count > 0 && stateTiles(model, state));
    [controls.hidden, blank.hidden] = [!state.count, state.count > 0];
    [smoothed.hidden, local.hidden] = [!smooths(model), !isDate(state.t)];
  }

  function draw(answer, rows, ahead, signal) {
    signal.throwIfAborted();
    const [first, last] = [rows[0]?.t, rows.at(-1)?.t];
    const dates = isDate(answer.rows[0]?.t ?? state.t);
    const margin = first < last ? 0 : dates ? 30 : 1;
    const measured = [first - margin, last + margin];
    const span = Array.isArray(view) ? view : [measured[0], ahead.at(-1)?.t ?? measured[1]];
    const thinned = answer.count > rows.length;
    run = { model, state, rows, ahead, dense: thinned, measured, span, clock: clock(dates, ticked(local)) };
    const which = view === "recent" && answer.count >= RECENT && answer.count < state.count ? "The newest " : "";
    write(caption, `${which}${counted(answer.count, "row")}${thinned ? `, drawn as ${whole(rows.length)} highs and lows` : ""}`);
    vacant.hidden = rows.length > 0 || !state.count;
    refill(trouble, null, () => null);
    return charts.draw(run);
  }

  async function plot(signal) {
    const span = Array.isArray(view) ? view : null;
    // Times outside these years are refused, and no reading has one.
    const [from, to] = span?.map((time) => Math.min(Math.max(time, -9.1e9), 9.1e9).toFixed(9)) ?? [];
    const extremes = state.count > LONG && "readings";
    const query = { from, to, last: view === "recent" && RECENT, max_points: POINTS, extremes, smoothed: ticked(smoothed) };
    try {
      const answer = await call(`${path}/history`, { query, signal });
      const rows = inSeconds(answer.rows);
      const atEnd = rows.length && (!span || span[1] >= seconds(state.t) - SLACK);
      // A model that cannot look ahead still has a past to show, and one that is slow shows it first.
      const coming = atEnd ? forecast(path, model, rows, answer.count, signal).catch(() => []) : [];
      const prompt = await Promise.race([coming, pause(PATIENCE, signal)]);
      if (!prompt) await draw(answer, rows, run?.ahead.filter((row) => row.t > rows.at(-1).t) ?? [], signal);
      await draw(answer, rows, await coming, signal);
    } catch (error) {
      if (signal.aborted) return;
      write(caption, "");
      refill(trouble, error.message, () => problem(error, button("Try again", () => look(view))));
    }
    if (!signal.aborted) charts.node.ariaBusy = false;
  }

  async function review(signal) {
    try {
      const [described, diagnostics] = await Promise.all([call(path, { signal }), call(`${path}/diagnostics`, { signal })]);
      const replaced = JSON.stringify(described.model) !== JSON.stringify(model);
      ({ model, follows, learned } = described);
      if (replaced) {
        showState();
        plotting.now();
      }
      write(kind, model.kind);
      const reading = sampleRow(model, state, Object.keys(diagnostics.channels));
      const posting = () => copyable(curl(address(`${path}/measurements`), ["--json", reading]));
      refill(advice, [diagnostics.findings, state.count > 0], () => state.count > 0 && findings(diagnostics.findings, "The checks on the newest readings found nothing amiss."));
      refill(noise, [learned, model], () => noiseCard(model, learned));
      refill(about, model, () => folded("Model", json(model)));
      refill(howTo, reading, () => folded("Post a reading", posting()));
      refill(blank, reading, () => empty("No readings yet", el("p", {}, "Post one, and it shows here at once:"), posting()));
    } catch (error) {
      if (!signal.aborted) refill(advice, error.message, () => error.status > 404 && problem(error));
    }
  }

  function gone() {
    fill(root, el("h1", {}, name), empty("This session has been deleted", link("#/sessions", "See the others")));
    ended.abort();
  }

  async function listen(signal) {
    for (; !signal.aborted; await pause(2000, signal)) {
      try {
        let first = true;
        for await (const { type, data } of events(`${path}/events`, signal)) {
          if (type === "deleted") return gone();
          // A stream starts with the state, news or not. A new model may leave the state as it was.
          const changed = !first || JSON.stringify(data) !== JSON.stringify(state) || trouble.firstChild;
          [state, first] = [data, false];
          status.classList.add("live");
          write(status, "Live");
          if (!changed) continue;
          showState();
          plotting.soon();
          reviewing.soon();
        }
      } catch (error) {
        if (error.status === 404) return gone();
      }
      if (signal.aborted) return;
      status.classList.remove("live");
      write(status, "Reconnecting");
    }
  }

  const ended = new AbortController();
  const open = AbortSignal.any([page, ended.signal]);
  const plotting = refresher(plot, 250, open);
  const reviewing = refresher(review, 2000, open);
  fill(
    root,
    div("", div("heading", el("h1", {}, name), kind, status), facts),
    div("columns", div("stack", summary, controls, trouble, blank, vacant, charts.node), div("stack", advice, noise, about, howTo)),
  );
  showState();
  look("recent");
  reviewing.now();
  // A browser has six connections to a host for all its tabs, so a hidden tab gives its own up.
  whileVisible(listen, open);
  every(1000, showState, open);
  // A sensor that has fallen silent sends no event to say so.
  every(30_000, reviewing.soon, open);
}
