// Trying a file: the service reads it and filters it, and stores nothing unless it is kept.

import { Refusal, address, call, curl, item, request } from "../api.js";
import { clock } from "../clock.js";
import { button, card, copyable, div, el, field, fill, note, pageOf, problem, select } from "../dom.js";
import { counted, isDate, whole } from "../format.js";
import { successive } from "../pace.js";
import { POINTS, inSeconds, noiseCard, runCharts, stateTiles } from "../run.js";
import { recipe } from "./recipe.js";

// The rows to fetch, of one series and of all together. They are enough to zoom in on.
const [ROWS_EACH, MOST_ROWS] = [20_000, 100_000];
const TYPES = new Map([
  ["json", "application/json"],
  ["ndjson", "application/x-ndjson"],
  ["jsonl", "application/x-ndjson"],
  ["parquet", "application/vnd.apache.parquet"],
  ...["arrow", "arrows", "feather"].map((suffix) => [suffix, "application/vnd.apache.arrow.stream"]),
]);

const stem = (file) => file.name.replace(/(\.\w+)?(\.gz)?$/i, "") || "readings";
const typeOf = (file) => TYPES.get(file.name.toLowerCase().replace(/\.gz$/, "").split(".").at(-1)) ?? "text/csv";
const upload = (file) => ({ method: "POST", body: file, headers: { "Content-Type": typeOf(file) } });

function filtering(file, model) {
  const body = new FormData();
  body.set("spec", JSON.stringify(model));
  body.set("data", new Blob([file], { type: typeOf(file) }), "data");
  return { method: "POST", body };
}

/** A button whose work may fail or take a while. */
function action(text, work, trouble, attributes) {
  const own = button(text, async () => {
    if (own.ariaBusy === "true") return;
    own.ariaBusy = true;
    fill(trouble, note("Working…"));
    await work().then(() => fill(trouble), (error) => fill(trouble, problem(error)));
    own.ariaBusy = false;
  }, attributes);
  return own;
}

const csvQuery = ({ query, by, smoothed }) => ({ ...query, by: by?.heading, smoothed, format: "csv" });

async function download(file, asked) {
  const response = await request("filter", { ...filtering(file, asked.model), query: csvQuery(asked) });
  const href = URL.createObjectURL(await response.blob());
  el("a", { href, download: `${stem(file)}-filtered.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** As one session; or with `by`, as a stored model with a session for each series. Gives their page. */
async function keep(file, { model, query, by }, name) {
  if (!name || name.includes("/")) throw new Refusal("Give a name without “/”.");
  const path = item(by ? "models" : "sessions", name);
  const taken = new Refusal(`The name “${name}” is in use. Choose another.`);
  const json = by ? { ...model, by: [by.name] } : model;
  const made = await call(path, { method: "PUT", json }).catch((error) => Promise.reject(error.status === 409 ? taken : error));
  // One that is empty and has this model is left from an attempt that failed.
  if (by ? made.sessions : made.state.count) throw taken;
  await call(`${path}/measurements`, { ...upload(file), query });
  return by ? `#/sessions?${new URLSearchParams({ search: `${name}:` })}` : pageOf("sessions", name);
}

function command(file, asked) {
  // Between double quotes, curl takes a comma or a semicolon as part of the name.
  const source = /[,;"\\]|^-$/.test(file.name) ? `"./${file.name.replace(/["\\]/g, "\\$&")}"` : file.name;
  return copyable(curl(address("filter", csvQuery(asked)), ["--form-string", `spec=${JSON.stringify(asked.model)}`], ["-F", `data=@${source}`]));
}

/** The `state`, `learned` and `rows` of one series in an answer. */
function series(answer, by, key) {
  if (!by) return answer;
  // A column whose cells are all numbers comes back as numbers.
  const own = (cell) => (typeof cell === "number" ? cell === Number(key) : String(cell).trim() === key);
  return { state: answer.state[key], learned: answer.learned[key], rows: answer.rows.filter((row) => own(row[by.heading])) };
}

function remarks(answer, { state, learned, rows }, by) {
  return [
    `${counted(state.count, "row")}${rows.length < state.count ? `, drawn as ${whole(rows.length)} highs and lows` : ""}.`,
    `${counted(answer.outliers, "outlier")}${by ? " in the whole file" : ""}.`,
    answer.bad_values > 0 && `${counted(answer.bad_values, "cell")} held no number.`,
    answer.ignored_rows > 0 && `${counted(answer.ignored_rows, "closing row")} of totals or remarks left out.`,
    !learned && "There are too few different readings to learn the noise from, so there are no error bars.",
  ].filter(Boolean).join(" ");
}

/** The form and the result for one file. */
function workbench(file, columns, page) {
  const next = successive(page);
  const [trouble, picker, summary, onward, noise] = Array.from({ length: 5 }, () => div("stack"));
  const caption = el("p", { class: "note", role: "status" });
  const name = el("input", { value: stem(file).slice(0, 200), maxlength: 200, "aria-label": "Name to keep it under" });
  const charts = runCharts(page, (range) => zoom(range?.map(run.clock.time)));
  const reset = button("Show all", () => zoom(null), { hidden: true });
  const result = el("div", { class: "stack", hidden: true }, picker, summary, charts.node, div("actions", caption, reset), onward, noise);
  const form = recipe(columns, filter);
  let run = null;

  function zoom(span) {
    const within = (row, place, rows) => (rows[place + 1] ?? row).t >= span[0] && (rows[place - 1] ?? row).t <= span[1];
    reset.hidden = !span;
    const rows = span ? run.rows.filter(within) : run.rows;
    return charts.draw({ ...run, span, rows, dense: run.dense || rows.length > POINTS });
  }

  function nextSteps(asked) {
    const failure = div("stack");
    const saving = action("Download CSV", () => download(file, asked), failure, { class: "primary" });
    const keeping = action(asked.by ? "Keep as sessions" : "Keep as a session", async () => {
      const kept = await keep(file, asked, name.value.trim());
      if (!page.aborted) location.hash = kept;
    }, failure);
    name.onkeydown = (event) => void (event.key === "Enter" && keeping.click());
    return [
      card("Use the result", div("actions", saving, div("actions end", name, keeping)), failure),
      card("The same request with curl", command(file, asked)),
    ];
  }

  function show(answer, { model, by, axis, per }, key) {
    const own = series(answer, by, key);
    const rows = inSeconds(own.rows).sort((a, b) => a.t - b.t);
    const dates = isDate(own.state.t);
    const unit = dates ? undefined : per;
    run = { model, state: own.state, rows, ahead: [], dense: rows.length < own.state.count, clock: clock(dates, false, axis) };
    fill(summary, note("At the last row"), stateTiles(model, own.state, unit));
    fill(caption, remarks(answer, own, by));
    fill(noise, noiseCard(model, own.learned, unit));
    return zoom(null);
  }

  async function filter() {
    const signal = next();
    try {
      const asked = form.read();
      const { model, query, by, smoothed } = asked;
      const most = Math.min(ROWS_EACH, Math.ceil(MOST_ROWS / (by?.distinct ?? 1)));
      result.ariaBusy = true;
      fill(trouble, result.hidden && note("Filtering…"));
      const answer = await call("filter", { ...filtering(file, model), query: { ...query, by: by?.heading, smoothed, max_points: most }, signal });
      const keys = by ? Object.keys(answer.state).map((key) => [key, key]) : [];
      const choice = select({ onchange: () => show(answer, asked, choice.value) }, keys, picker.querySelector("select")?.value);
      result.hidden = false;
      fill(trouble);
      fill(picker, by && div("actions", field(`One of ${whole(keys.length)} series`, choice)));
      fill(onward, nextSteps(asked));
      await show(answer, asked, choice.value);
    } catch (error) {
      if (signal.aborted) return;
      if (form.makeRoom(error.message)) return filter();
      result.hidden = true;
      fill(trouble, problem(error, form.pointTo(error.message)));
    }
    result.ariaBusy = false;
  }

  filter();
  return div("columns form-first", form.node, div("stack", trouble, result));
}

export function file({ root, signal: page }) {
  const next = successive(page);
  const input = el("input", { type: "file", "aria-label": "Choose a file", onchange: () => open(input.files[0]) });
  const title = el("strong", {}, "Drop a CSV file here, or choose one");
  const hint = note("A column of readings is enough. It goes to this service alone, which stores nothing unless you keep it.");
  const zone = el("label", { class: "card drop" }, title, hint, input);
  const bench = div("stack");

  async function open(chosen) {
    if (!chosen) return;
    const signal = next();
    zone.classList.add("filled");
    fill(title, chosen.name);
    fill(hint, "Drop or choose another file");
    fill(bench, note("Reading…"));
    // Otherwise choosing the same file again, after correcting it, would do nothing.
    input.value = "";
    try {
      const { rows, count } = await call("columns", { ...upload(chosen), signal });
      if (!count) throw new Refusal("This file has no rows below its headings.");
      if (!rows.some((own) => own.holds === "numbers" && !own.is_time)) {
        throw new Refusal(`This file has no column of numbers to filter. Its columns are ${rows.map((own) => `“${own.heading}”`).join(", ")}.`);
      }
      fill(bench, workbench(chosen, { rows, count }, signal));
    } catch (error) {
      if (!signal.aborted) fill(bench, problem({ message: error.message.replace(/^The body/, "The file") }));
    }
  }

  // The whole page takes a drop, since a browser would leave it to show a file that just missed.
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      root.classList.toggle("dragging", type === "dragover");
      if (type === "drop") open(event.dataTransfer.files[0]);
    }, { signal: page });
  }
  fill(root, el("h1", {}, "Try a file"), zone, bench);
}
