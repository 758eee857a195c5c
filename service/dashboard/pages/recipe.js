// The form that turns a file's columns into a model and the parameters of its request.

import { Refusal } from "../api.js";
import { button, check, div, el, field, select } from "../dom.js";
import { isDate } from "../format.js";

const PRESETS = [
  ["level", "Level", "wanders, as a room's temperature does"],
  ["trend", "Trend", "has momentum, as a filling tank has"],
  ["gps", "GPS", "is a position on Earth"],
];
const UNITS = [["1s", "Second"], ["1m", "Minute"], ["1h", "Hour"], ["1d", "Day"]];
const SEASONS = [["", "Nothing"], ["1d", "Every day"], ["7d", "Every week"], ["365.25d", "Every year"]];
const ANGLES = { lat: ["Latitude", /^lat(itude)?$/i], lon: ["Longitude", /^(lon|lng|long|longitude)$/i] };
const DEVICE = /(^|[ _.-])(id|device|sensor|entity|session|station|node|host|site|room|name|tag)$/i;
const TIME_OF_DAY = /^\d\d?:\d\d/;
// No heading is only a tab.
const NO_TIME = "\t";
const MOST_GROUPS = 2000;
// The service's messages name these parameters when a file leaves one of them open.
const READING = {
  date_order: ["Order of dates", [["", "As the file shows"], ["dmy", "Day, month, year"], ["mdy", "Month, day, year"], ["ymd", "Year, month, day"]]],
  timezone: ["Time zone of dates", [["", "As the file says, or UTC"], ["UTC", "UTC"], ...Intl.supportedValuesOf("timeZone").map((zone) => [zone, zone])]],
  precision: ["Unit of times that are numbers", [["", "As the file says, or seconds"], ["s", "Seconds"], ["ms", "Milliseconds"], ["us", "Microseconds"], ["ns", "Nanoseconds"]]],
  decimal: ["Decimal mark", [["", "As the file shows"], ["point", "Point: 1,234.5"], ["comma", "Comma: 1.234,5"]]],
  bad_values: ["Cells that are no number", [["", "Stop and name them"], ["skip", "Take as not measured"]]],
};

const isLabel = (column) => column.holds === "text" || /^\d+$/.test(column.first);
const holdsDates = (column) => column.holds === "dates" || isDate(Number(column.first));
// The answer keeps a file's other columns, so one that is in the way gets another heading.
const movedAside = (column) => `${column.heading}:${column.name.replaceAll(":", " ")} in file`;
const group = (title, ...children) => el("fieldset", {}, el("legend", {}, title), children);
const muted = (text) => el("span", { class: "muted" }, text);

/** What the axis is called, and the unit of time if that is no second, for times that are no dates. */
function wording([column], precision) {
  if (!column) return { axis: "Row", per: "row" };
  if (precision || column.has_unit) return { axis: "Seconds" };
  return { axis: column.heading, per: column.is_time || column.name !== column.heading ? undefined : `unit of “${column.heading}”` };
}

/** Takes the answer of `/v1/columns`. `read()` gives the request, or throws what is missing. */
export function recipe({ rows: columns, count }, onchange) {
  const found = columns.filter((own) => own.is_time);
  const numbers = columns.filter((own) => own.holds === "numbers" && !own.is_time);
  // With no usual heading for it, a first column that only rises is likely the time, as years are.
  const guessed = found.length ? null : columns.find((own, place) => own.holds === "dates" || (!place && own.rises && numbers.length > 1));
  const groupings = columns.filter((own) => !own.is_time && isLabel(own) && own.distinct > 1 && own.distinct <= Math.min(MOST_GROUPS, count / 2));
  // Rows of several devices, run as one, would give nonsense.
  const device = groupings.find((own) => DEVICE.test(own.name));
  const readings = numbers.filter((own) => own !== guessed && own !== device);
  // A column of one or two values is a setting or a flag.
  const first = readings.find((own) => !own.rises && own.distinct > 2) ?? readings.find((own) => own.distinct > 2) ?? readings[0];
  const angles = Object.values(ANGLES).map(([, pattern]) => numbers.find((own) => pattern.test(own.name)));

  const automatic = found.length ? [["", found.map((own) => own.heading).join(" and ")]] : [];
  // Any column of dates would still be found under another heading, but times of day alone are no dates.
  const none = columns.some((own) => own.holds === "dates" && !TIME_OF_DAY.test(own.first)) ? [] : [[NO_TIME, "None: rows are evenly spaced"]];
  const clashing = new Set();
  const times = columns.filter((own) => own.holds !== "nothing" && (!own.is_time || found.length > 1)).map((own) => [own.heading, own.heading]);
  const boxes = numbers.map((own) => check(own.heading, { name: "channel", value: own.name, checked: own === first }));
  const kind = angles.every(Boolean) ? "gps" : "level";
  const parts = {
    channels: group("Columns to filter", div("choices", boxes)),
    angles: div("stack", Object.entries(ANGLES).map(([name, [title]], place) =>
      field(title, select({ name }, numbers.map((own) => [own.heading, own.heading]), (angles[place] ?? numbers[place])?.heading)))),
    unit: field("Time unit, for rates", select({ name: "time_unit" }, UNITS, "1h")),
    season: field("Repeats", select({ name: "season" }, SEASONS)),
  };
  const reading = el("details", {}, el("summary", {}, "How the file is read"),
    div("stack", Object.entries(READING).map(([name, [title, options]]) => field(title, select({ name }, options)))));
  const node = el("form", { class: "card", onchange: changed, onsubmit: (event) => event.preventDefault() }, div("stack",
    group("The signal", PRESETS.map(([value, title, meaning]) => check([title, " ", muted(meaning)], { type: "radio", name: "kind", value, checked: value === kind }))),
    parts.channels,
    parts.angles,
    field("Time column", select({ name: "time" }, [...automatic, ...none, ...times], guessed?.heading)),
    groupings.length > 0 && field("Filter apart by", select({ name: "by" }, [["", "Nothing: it is one series"], ...groupings.map((own) => [own.heading, own.heading])], device?.heading)),
    parts.unit,
    parts.season,
    check(["Smoothed ", muted("uses later readings too")], { name: "smoothed", checked: true }),
    reading,
  ));

  function read() {
    const values = new FormData(node);
    const untimed = values.get("time") === NO_TIME;
    const [model, time] = [{ kind: values.get("kind") }, untimed ? "" : values.get("time")];
    const gps = model.kind === "gps";
    const timing = untimed ? [] : time ? columns.filter((own) => own.heading === time) : found;
    const rename = [...clashing, ...(untimed ? found : [])].map(movedAside);
    const query = { time, rename, ...Object.fromEntries(Object.keys(READING).map((name) => [name, values.get(name)])) };
    [parts.channels.hidden, parts.angles.hidden] = [gps, !gps];
    parts.unit.hidden = parts.season.hidden = gps || !timing.some(holdsDates);
    const by = groupings.find((own) => own.heading === values.get("by"));
    if (gps) {
      if (values.get("lat") === values.get("lon")) throw new Refusal("Choose one column for the latitude, and another for the longitude.");
      model.channels = ["lat", "lon"];
      rename.push(...model.channels.filter((name) => values.get(name) !== name).map((name) => `${values.get(name)}:${name}`));
    } else {
      model.channels = values.getAll("channel");
      if (!model.channels.length) throw new Refusal("Tick a column to filter.");
      const twice = [...timing, by].find((own) => model.channels.includes(own?.name));
      if (twice) throw new Refusal(`“${twice.heading}” ${twice === by ? "tells the series apart" : "is the time"}, so it cannot be filtered too. Untick it.`);
    }
    if (!parts.unit.hidden && values.get("time_unit") !== "1s") model.time_unit = values.get("time_unit");
    if (!parts.season.hidden && values.get("season")) model.seasons = [{ period: values.get("season") }];
    // A session takes several rows with no time only if its model says how far apart they are.
    if (!timing.length) model.step = "1s";
    return { model, query, by, smoothed: values.has("smoothed"), ...wording(timing, query.precision) };
  }

  /** A button for each control that a message names as a parameter. */
  function pointTo(message) {
    return Object.entries({ ...READING, time: ["Time column"] }).filter(([name]) => message.includes(`?${name}=`)).map(([name, [title]]) =>
      button(`Set “${title}”`, () => {
        reading.open = true;
        node.elements[name].focus();
      }));
  }

  /** Whether a message names new columns whose headings the answer needs, which `read` then moves aside. */
  function makeRoom(message) {
    const named = message.startsWith("There would be two columns") ? columns.filter((own) => message.includes(`'${own.heading}'`)) : [];
    const fresh = named.filter((own) => !clashing.has(own) && !new FormData(node).getAll("channel").includes(own.name));
    fresh.forEach((own) => clashing.add(own));
    return fresh.length > 0;
  }

  function changed() {
    clashing.clear();
    onchange();
  }

  return { node, read, pointTo, makeRoom };
}
