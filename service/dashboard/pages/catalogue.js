// A searchable list of sessions, fits or classifiers. Only the rows on screen are ever fetched.

import { address, call, curl, item } from "../api.js";
import { badge, button, copyable, div, el, empty, fill, link, note, pageOf, problem, refill, write } from "../dom.js";
import { age, figures, whole } from "../format.js";
import { every, refresher } from "../pace.js";

const PAGE = 25;
const MOST_FIGURES = 3;
const REFRESH = 2000;

const put = (path, body) => curl(address(path), ["-X", "PUT", "--json", JSON.stringify(body)]);
const FIRST_STEPS = {
  sessions: () => [
    el("p", {}, "A session is a named stream of readings, and its running estimate. ", link("#/file", "Try a file of yours"), ", or make one and post a reading:"),
    copyable(`${put("sessions/room", { kind: "level", channels: ["temp"] })}\n${curl(address("sessions/room/measurements"), ["--json", '{"temp":21.4}'])}`),
    note("To look around with simulated sensors, run ", el("code", {}, "estimand serve --demo"), "."),
  ],
  fits: () => [
    el("p", {}, "A fit finds the curve that explains a table. Store one under a name, and it shows here:"),
    copyable(put("fits/pump", { kind: "linear", target: "power", inputs: ["flow"], degree: 2, data: { columns: { flow: [1, 2, 3, 4, 5, 6], power: [2.1, 4.9, 10.2, 17, 25.8, 37.1] } } })),
  ],
  classifiers: () => [
    el("p", {}, "A classifier learns the chance of each class from labelled rows. Store one under a name, and it shows here:"),
    copyable(put("classifiers/bearing", { kind: "lda", target: "state", data: { columns: { vibration: [1.1, 1.6, 0.9, 2.4, 1.3, 2.2, 3.4, 2.9, 4.1, 2.6], state: [...Array(5).fill("good"), ...Array(5).fill("worn")] } } })),
  ],
};

function listRow(collection, { name, kind }) {
  const cells = Object.fromEntries(["estimate", "count", "age"].map((own) => [own, el("td", { class: own })]));
  const live = collection === "sessions";
  const head = el("th", { scope: "row" }, link(pageOf(collection, name), name));
  return { name, ...cells, node: el("tr", {}, head, el("td", { class: "kind" }, badge(kind)), live && cells.estimate, cells.count, live && cells.age) };
}

async function showState(row, signal) {
  try {
    const state = await call(`${item("sessions", row.name)}/state`, { signal });
    const all = state.count ? figures(state) : [];
    const shown = all.slice(0, MOST_FIGURES).map(([label, figure]) => el("span", {}, el("span", { class: "muted" }, label), " ", figure));
    const rest = all.length > MOST_FIGURES ? `and ${all.length - MOST_FIGURES} more` : !all.length && "No readings yet";
    refill(row.estimate, state, () => [shown, rest && el("span", { class: "muted" }, rest)]);
    write(row.age, age(state.last_measured));
  } catch (error) {
    if (!signal.aborted) refill(row.estimate, error.message, () => el("span", { class: "muted" }, error.message));
  }
}

export async function catalogue({ root, signal: page, collection, query }) {
  const title = collection[0].toUpperCase() + collection.slice(1);
  const headings = collection === "sessions"
    ? { name: "Name", kind: "Model", estimate: "Estimate ± std", count: "Rows", age: "Last reading" }
    : { name: "Name", kind: "Kind", count: "Rows" };
  const [trouble, list] = [div("stack"), div("stack", note("Loading…"))];
  // The name that each page so far starts after. With the search, it is kept in the address.
  let starts = query.getAll("after");
  let rows = [];

  const search = el("input", {
    type: "search",
    class: "end",
    placeholder: "Search by name",
    "aria-label": `Search ${collection} by name`,
    maxlength: 200,
    value: query.get("search"),
    oninput: () => turnTo([]),
  });
  const back = button("Previous", () => turnTo(starts.slice(0, -1)));
  const forth = button("Next", () => turnTo([...starts, rows.at(-1).name]));
  const position = el("span", { class: "muted", role: "status" });
  const pager = el("div", { class: "actions", hidden: true }, back, forth, position);

  function turnTo(wanted) {
    starts = wanted;
    const kept = new URLSearchParams([...(search.value ? [["search", search.value]] : []), ...starts.map((name) => ["after", name])]);
    history.replaceState(null, "", `#/${collection}${kept.size ? "?" : ""}${kept}`);
    loading.now();
  }

  function contents(found, text) {
    rows = found.map((own) => listRow(collection, own));
    const head = el("tr", {}, Object.entries(headings).map(([own, text]) => el("th", { class: own, scope: "col" }, text)));
    if (rows.length) return div("card catalogue", el("table", {}, el("thead", {}, head), el("tbody", {}, rows.map((row) => row.node))));
    if (text || starts.length) return empty("Nothing found", el("p", {}, text ? `No name holds “${text}”.` : "There are no more."));
    return empty(`No ${collection} yet`, FIRST_STEPS[collection]());
  }

  async function load(signal) {
    const text = search.value.trim();
    try {
      const answer = await call(collection, { query: { search: text, after: starts.at(-1), limit: PAGE }, signal });
      const names = answer.rows.map((own) => [own.name, own.kind]);
      refill(trouble, null, () => null);
      const focused = list.querySelector("a:focus")?.hash;
      refill(list, [names, !names.length && text], () => contents(answer.rows, text));
      // A new name may have moved the link to another row.
      [...list.querySelectorAll("a")].find((own) => own.hash === focused)?.focus({ preventScroll: true });
      rows.forEach((row, place) => write(row.count, whole(answer.rows[place].count)));
      [back.disabled, forth.disabled, pager.hidden] = [!starts.length, !answer.next, !starts.length && !answer.next];
      write(position, `Page ${starts.length + 1}`);
      if (collection === "sessions") await Promise.all(rows.map((row) => showState(row, signal)));
    } catch (error) {
      if (signal.aborted) return;
      refill(trouble, error.message, () => problem(error, button(error.status === 401 ? "Enter the key" : "Try again", loading.now)));
      if (!list.shownData) fill(list);
    }
  }

  const loading = refresher(load, 0, page);
  fill(root, div("heading", el("h1", {}, title), search), trouble, list, pager);
  every(REFRESH, loading.soon, page);
  loading.now();
}
