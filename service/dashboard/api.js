// The service's public API. Addresses are relative, so the dashboard works under any prefix.

import { askForKey, key } from "./key.js";

let clockAhead = 0;
let declined = false;

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** The server's time, in milliseconds. */
export const now = () => Date.now() + clockAhead;

export function item(collection, name) {
  if (name === "." || name === "..") throw new Refusal("A browser cannot ask for a name that is only dots.", 422);
  return `${collection}/${encodeURIComponent(name)}`;
}

/** A parameter is left out if it is null, empty or false, and repeated if it is a list. */
export function address(path, query = {}) {
  const url = new URL(`v1/${path}`, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    for (const own of [value].flat()) if (own != null && own !== "" && own !== false) url.searchParams.append(name, own);
  }
  return url.href;
}

/** After the prompt was cancelled, only something that the user does opens it again. */
export const allowPrompt = () => (declined = false);

export async function request(path, { query, json, headers = {}, ...options } = {}) {
  if (json !== undefined) {
    options.body = JSON.stringify(json);
    headers["Content-Type"] = "application/json";
  }
  for (;;) {
    const sent = key();
    // A header is bytes, and the service compares them as UTF-8.
    if (sent) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(sent))}`;
    const response = await fetch(address(path, query), { ...options, headers, cache: "no-store" }).catch(async () => {
      // A browser refuses to read a file that was saved again after it was chosen, or a folder.
      const file = options.body instanceof FormData ? options.body.get("data") : options.body;
      const unreadable = file instanceof Blob && (await file.slice(0, 1).arrayBuffer().then(() => false, () => true));
      options.signal?.throwIfAborted();
      if (unreadable) throw new Refusal("The file has changed or cannot be read. Choose it again.", 0);
      throw new Refusal("The service cannot be reached. Check that it is running.", 0);
    });
    const ahead = Date.parse(response.headers.get("Date")) - Date.now();
    clockAhead = Math.abs(ahead) > 3000 ? ahead : 0;
    if (response.ok) return response;
    const { detail } = await response.json().catch(() => ({}));
    options.signal?.throwIfAborted();
    if (response.status !== 401) throw new Refusal(detail ?? `The service answered ${response.status}.`, response.status);
    if (sent === key() && (declined || !(await askForKey(sent)))) {
      declined = true;
      throw new Refusal("This service needs a key.", 401);
    }
  }
}

export const call = async (path, options) => (await request(path, options)).json();

/** Yields each server-sent event. `EventSource` cannot send a key. */
export async function* events(path, signal) {
  const response = await request(path, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const whole = (rest + piece.value).split("\n\n");
    rest = whole.pop();
    for (const text of whole) {
      const [, type, data] = text.match(/^(?:event: (\w+)\n)?data: (.*)$/s) ?? [];
      if (data) yield { type, data: JSON.parse(data) };
    }
  }
}

const quoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** A command for a POSIX shell, with a line for each list of words. It never holds the key. */
export function curl(url, ...lines) {
  const keyed = key() ? ['-H "Authorization: Bearer $ESTIMAND_API_KEY"'] : [];
  return [`curl ${quoted(url)}`, ...keyed, ...lines.map((words) => words.map(quoted).join(" "))].join(" \\\n  ");
}
