// Elements, and the few parts that every page is made of. Text only ever becomes a text node.

export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

/** Children may be nested in lists, and those that are false or null are left out. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return node;
}

export const div = (classes, ...children) => el("div", { class: classes }, children);
export const note = (...children) => el("p", { class: "note" }, children);
export const badge = (text) => el("span", { class: "badge" }, text);
export const link = (href, text) => el("a", { href }, text);
export const button = (text, onclick, attributes) => el("button", { type: "button", onclick, ...attributes }, text);
export const field = (text, control) => el("label", { class: "field" }, text, control);
export const card = (title, ...children) => el("section", { class: "card" }, el("h2", {}, title), children);
export const folded = (title, ...children) => div("card", el("details", {}, el("summary", {}, title), children));
export const empty = (title, ...children) => el("section", { class: "card empty" }, el("h2", {}, title), children);
export const pageOf = (collection, name) => `#/${collection}/${encodeURIComponent(name)}`;

export function check(text, attributes) {
  return el("label", { class: "check" }, el("input", { type: "checkbox", ...attributes }), el("span", {}, text));
}

/** Options are pairs of a value and its text. */
export function select(attributes, options, chosen) {
  return el("select", attributes, options.map(([value, text]) => el("option", { value, selected: value === chosen }, text)));
}

/** A row is a list of cells, the first of which heads it. */
export function table(classes, headings, rows) {
  const cell = (own, place) => (own?.tagName === "TD" ? own : place ? el("td", {}, own) : el("th", { scope: "row" }, own));
  const head = headings && el("thead", {}, el("tr", {}, headings.map((text) => el("th", { scope: "col" }, text))));
  return div("scroll", el("table", { class: classes }, head, el("tbody", {}, rows.map((row) => el("tr", {}, row.map(cell))))));
}

/** A table of numbers from 0 to 1 in `share`, shaded by them. */
export function shaded(text, share) {
  const cell = el("td", {}, text);
  cell.style.setProperty("--share", share || 0);
  return cell;
}

/** Pairs of a label and a figure. */
export function tiles(pairs) {
  return el("dl", { class: "tiles" }, pairs.map(([label, figure]) => div("card", el("dt", {}, label), el("dd", {}, figure))));
}

export function findings(sentences, allWell) {
  const list = el("ul", { class: "findings" }, sentences.map((text) => el("li", {}, text)));
  return card("Findings", sentences.length ? list : el("p", { class: "good" }, allWell));
}

export function problem(error, ...more) {
  return el("div", { class: "problem actions", role: "alert" }, el("span", {}, error.message), more);
}

/** Text to paste elsewhere. A page over plain HTTP has no clipboard, so it is selected as well. */
export function copyable(text) {
  const shown = el("pre", {}, text);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(shown);
    await navigator.clipboard?.writeText(text).catch(() => {});
  });
  return div("command", shown, copy);
}

export const json = (value) => copyable(JSON.stringify(value, null, 2).replace(/\[[^[\]{}"]*\]/g, (list) => list.replace(/\s+/g, " ")));

/**
 * Fill a node only if its data has changed, which keeps any selected text. Even then, what was
 * unfolded stays so, and the focus stays in its place.
 */
export function refill(node, data, build) {
  const text = JSON.stringify(data);
  if (node.shownData === text) return;
  const [folds, controls] = ["details", "button, input, summary"].map((kinds) => () => [...node.querySelectorAll(kinds)]);
  const [unfolded, focused] = [folds().map((own) => own.open), controls().indexOf(document.activeElement)];
  fill(node, build()).shownData = text;
  folds().forEach((own, place) => (own.open = unfolded[place]));
  controls()[focused]?.focus({ preventScroll: true });
}

export const write = (node, text) => refill(node, text, () => text);
