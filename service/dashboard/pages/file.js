// Trying a file: the service reads it and filters it, and stores nothing unless it is kept.

import { Refusal, address, call, curl, item, request } from "../api.js";
import { clock } from "../clock.js";
import { button, card, copyable, div, el, fill, note, pageOf, problem } from "../dom.js";
import { counted, isDate, whole } from "../format.js";
import { successive } from "../pace.js";
import { POINTS, inSeconds, noiseCard, runCharts, stateTiles } from "../run.js";
import { recipe } from "./recipe.js";

const TYPES = new Map([
  ["json", "application/json"],
  ["ndjson", "application/x-ndjson"],
  ["jsonl", "application/x-ndjson"],
  ["parquet", "application/vnd.apache.parquet"],
  ["arrow", "application/vnd.apache.arrow.stream"],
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

async function download(file, { model, query, smoothed }) {
  const response = await request("filter", { ...filtering(file, model), query: { ...query, smoothed, format: "csv" } });
  const href = URL.createObjectURL(await response.blob());
  el("a", { href, download: `${stem(file)}-filtered.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function keep(file, { model, query }, name) {
  if (!name || name.includes("/")) throw new Refusal("Give the session a name without “/”.");
  const path = item("sessions", name);
  const taken = new Refusal(`There is already a session “${name}”. Choose another name.`);
  const made = await request(path, { method: "PUT", json: model }).catch((error) => Promise.reject(error.status === 409 ? taken : error));
  // One that is empty and has this model is left from an attempt that failed.
  if ((await made.json()).state.count) throw taken;
  await call(`${path}/measurements`, { ...upload(file), query });
  location.hash = pageOf("sessions", name);
}

function command(file, { model, query, smoothed }) {
  // Between double quotes, curl takes a comma or a semicolon as part of the name.
  const source = /[,;"\\]|^-$/.test(file.name) ? `"./${file.name.replace(/["\\]/g, "\\$&")}"` : file.name;
  const url = address("filter", { ...query, smoothed, format: "csv" });
  return copyable(curl(url, ["--form-string", `spec=${JSON.stringify(model)}`], ["-F", `data=@${source}`]));
}

function remarks(answer) {
  const { count } = answer.state;
  return [
    `${counted(count, "row")}, with ${counted(answer.outliers, "outlier")}.`,
    answer.rows.length < count && `They are drawn as ${whole(answer.rows.length)} highs and lows.`,
    answer.bad_values > 0 && `${counted(answer.bad_values, "cell")} held no number.`,
    answer.ignored_rows > 0 && `${counted(answer.ignored_rows, "closing row")} of totals or remarks left out.`,
    !answer.learned && "There are too few different readings to learn the noise from, so there are no error bars.",
  ].filter(Boolean).join(" ");
}

/** The form and the result for one file. */
function workbench(file, columns, page) {
  const next = successive(page);
  const [trouble, summary, onward, noise] = Array.from({ length: 4 }, () => div("stack"));
  const caption = el("p", { class: "note", role: "status" });
  const name = el("input", { value: stem(file).slice(0, 200), maxlength: 200, "aria-label": "Name of the session" });
  const charts = runCharts(page, (range) => zoom(range?.map(run.clock.time)));
  const reset = button("Show all", () => zoom(null), { hidden: true });
  const result = el("div", { class: "stack", hidden: true }, summary, charts.node, div("actions", caption, reset), onward, noise);
  const form = recipe(columns, filter);
  let run = null;

  function zoom(span) {
    const within = (row, place, rows) => (rows[place + 1] ?? row).t >= span[0] && (rows[place - 1] ?? row).t <= span[1];
    reset.hidden = !span;
    return charts.draw({ ...run, span, rows: span ? run.rows.filter(within) : run.rows });
  }

  function nextSteps(asked) {
    const failure = div("stack");
    const keeping = action("Keep as a session", () => keep(file, asked, name.value.trim()), failure);
    name.onkeydown = (event) => event.key === "Enter" && keeping.click();
    return [
      card("Use the result", div("actions", action("Download CSV", () => download(file, asked), failure, { class: "primary" }), div("actions end", name, keeping)), failure),
      card("The same request with curl", command(file, asked)),
    ];
  }

  async function filter() {
    const signal = next();
    try {
      const asked = form.read();
      const { model, query, smoothed } = asked;
      result.ariaBusy = true;
      fill(trouble, result.hidden && note("Filtering…"));
      const answer = await call("filter", { ...filtering(file, model), query: { ...query, smoothed, max_points: POINTS }, signal });
      const rows = inSeconds(answer.rows).sort((a, b) => a.t - b.t);
      const thinned = rows.length < answer.state.count;
      run = { model, state: answer.state, rows, ahead: [], thinned, clock: clock(isDate(answer.state.t), false, asked.axis) };
      result.hidden = false;
      fill(trouble);
      fill(summary, note("At the last row"), stateTiles(model, answer.state));
      fill(caption, remarks(answer));
      fill(onward, nextSteps(asked));
      fill(noise, noiseCard(model, answer.learned));
      await zoom(null);
    } catch (error) {
      if (signal.aborted) return;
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
      fill(bench, workbench(chosen, rows, signal));
    } catch (error) {
      if (!signal.aborted) fill(bench, problem(error));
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
