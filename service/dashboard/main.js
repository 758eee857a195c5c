// Shows the page that the address names: `#/sessions`, `#/sessions/NAME`, `#/file` and so on.

import { allowPrompt } from "./api.js";
import { button, div, el, empty, fill, link, problem } from "./dom.js";
import { successive } from "./pace.js";
import { catalogue } from "./pages/catalogue.js";
import { classifier } from "./pages/classifier.js";
import { file } from "./pages/file.js";
import { fit } from "./pages/fit.js";
import { session } from "./pages/session.js";

const ITEMS = new Map([["sessions", session], ["fits", fit], ["classifiers", classifier]]);
const main = document.querySelector("main");
const nextPage = successive(new AbortController().signal);

async function show() {
  const [, section, encoded, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)/s);
  const collection = section || "sessions";
  const tab = [...document.querySelectorAll("nav a")].find((own) => own.hash === `#/${collection}`);
  const page = { root: div("stack"), signal: nextPage(), collection, query: new URLSearchParams(query) };
  document.querySelector("nav [aria-current]")?.removeAttribute("aria-current");
  tab?.setAttribute("aria-current", "page");
  fill(main, page.root);
  allowPrompt();
  try {
    page.name = decodeURIComponent(encoded);
    document.title = `${page.name || tab?.textContent || "Not found"} · Estimand`;
    if (!tab) return fill(page.root, empty("There is no such page", link("#/sessions", "See the sessions")));
    await (collection === "file" ? file : page.name ? ITEMS.get(collection) : catalogue)(page);
  } catch (error) {
    if (page.signal.aborted) return;
    const onward = error.status === 404 ? link(tab.hash, `See all ${collection}`) : button(error.status === 401 ? "Enter the key" : "Try again", show);
    fill(page.root, el("h1", {}, page.name || tab?.textContent), problem(error, onward));
  }
}

addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  show();
});
// Whatever the user does may need the key, even if they declined to give it before.
for (const type of ["click", "input", "drop"]) main.addEventListener(type, allowPrompt, { capture: true });
show();
