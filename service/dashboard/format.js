// Numbers, estimates and times, as people read them.

import { now } from "./api.js";
import { el } from "./dom.js";

// Numbered rows and short counts of seconds are no dates. This is in 1973.
const OLDEST_DATE = 1e8;
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

const minus = (text) => text.replace("-", "−");
const power = (value) => Math.floor(Math.log10(Math.abs(value)));

export const whole = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function number(value, digits = 4) {
  if (value == null) return "–";
  if (value !== 0 && (power(value) < -4 || power(value) > 8)) return minus(value.toExponential(digits - 1));
  return minus(String(Number(value.toPrecision(Math.max(digits, value ? power(value) + 1 : 1)))));
}

/** Only certainty shows as 0 or 100%. */
export function percent(share) {
  if (share == null) return "–";
  if (share > 0 && share < 0.001) return "< 0.1%";
  return share < 1 && share > 0.999 ? "> 99.9%" : `${Number((100 * share).toFixed(1))}%`;
}

/** The error to two digits, and the value to the same place. */
function rounded(mean, std) {
  if (mean == null || !std) return [number(mean, 6), std == null ? null : "0"];
  const place = power(Number(std.toPrecision(2))) - 1;
  if (place >= -8 && place <= 5 && Math.abs(mean) < 1e12) {
    const fixed = (value) => (Math.round(value / 10 ** place) * 10 ** place + 0).toFixed(Math.max(0, -place));
    return [minus(fixed(mean)), fixed(std)];
  }
  const digits = Math.min(Math.max((mean ? power(mean) : 0) - place, 0), 12);
  return [minus(mean.toExponential(mean ? digits : 0)), minus(std.toExponential(1))];
}

export const plusMinus = (mean, std) => rounded(mean, std).filter(Boolean).join(" ± ");

/** Its ends have the estimate's digits, however narrow it is. */
export const interval = (ends, std) => ends.map((end) => rounded(end, std)[0]).join(" to ");

export function estimate(mean, std) {
  if (mean == null) return el("span", { class: "error-bar" }, "not known yet");
  const [value, error] = rounded(mean, std);
  return [value, " ", el("span", { class: "error-bar" }, `± ${error ?? "?"}`)];
}

/** Pairs of a label and a figure: what a state says, with the most telling first. */
export function figures(state) {
  const [likeliest] = Object.entries(state.probabilities ?? {}).sort((a, b) => b[1] - a[1]);
  return [
    ...(likeliest ? [["most probably", [likeliest[0], " ", el("span", { class: "error-bar" }, percent(likeliest[1]))]]] : []),
    ...state.names.map((name) => [name, estimate(state.mean[name], state.std[name])]),
    ...(state.position_std == null ? [] : [["position error", `± ${number(state.position_std, 2)} m`]]),
  ];
}

export const isDate = (time) => typeof time === "string" || time >= OLDEST_DATE;

/** `Date.parse` drops what is finer than a millisecond. */
export function seconds(time) {
  if (typeof time !== "string") return time;
  return Date.parse(time.replace(/\.\d+/, "")) / 1000 + Number(time.match(/\.\d+/)?.[0] ?? 0);
}

export function duration(length) {
  if (length >= 730 * 86400) return `${Math.floor(length / (365.25 * 86400))} years`;
  const [unit, size] = UNITS.find(([, size]) => length >= 2 * size) ?? UNITS.at(-1);
  return `${Math.floor(length / size)} ${unit}`;
}

export function age(time) {
  if (time == null) return "never";
  if (!isDate(time)) return `t = ${number(time, 8)}`;
  const past = now() / 1000 - seconds(time);
  return Math.abs(past) < 2 ? "just now" : past > 0 ? `${duration(past)} ago` : `in ${duration(-past)}`;
}
