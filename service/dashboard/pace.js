// Keeping a page fresh without burdening the service.

/** Ends early, and quietly, if the signal is aborted. */
export function pause(milliseconds, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", done);
  });
}

/** Gives a new signal at each call, and aborts the one before, as the page's end does the last. */
export function successive(page) {
  let current = null;
  page.addEventListener("abort", () => current?.abort());
  return () => {
    current?.abort();
    current = new AbortController();
    if (page.aborted) current.abort();
    return current.signal;
  };
}

/**
 * Runs `work(signal)` one at a time. `now` drops the run in progress. `soon` waits for it, and then
 * rests for three times as long as it took, and at least `rest` milliseconds.
 */
export function refresher(work, rest, page) {
  const next = successive(page);
  let running = false;
  let wanted = false;

  async function now() {
    const signal = next();
    for (running = wanted = true; wanted && !signal.aborted; ) {
      const began = performance.now();
      wanted = false;
      await work(signal);
      await pause(Math.max(rest, 3 * (performance.now() - began)), signal);
    }
    if (!signal.aborted) running = false;
  }

  return { now, soon: () => (running ? (wanted = true) : now()) };
}

/** Calls `start(signal)` whenever the tab comes into view, and aborts that when it leaves. */
export function whileVisible(start, page) {
  const next = successive(page);
  const update = () => {
    const signal = next();
    if (!document.hidden) start(signal);
  };
  document.addEventListener("visibilitychange", update, { signal: page });
  update();
}

export function every(milliseconds, work, page) {
  whileVisible(async (signal) => {
    for (await pause(milliseconds, signal); !signal.aborted; await pause(milliseconds, signal)) work();
  }, page);
}
