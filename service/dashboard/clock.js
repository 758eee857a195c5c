// Between times in seconds and places on a chart's axis. Plotly's dates have no zone.

import { titled } from "./chart.js";

/** The zone is UTC unless `local`. Times that are no `dates` are drawn as the numbers they are. */
export function clock(dates, local = false, title = "t") {
  if (!dates) return { place: (time) => time, time: Number, axis: { type: "linear", ...titled(title) } };
  return {
    place(time) {
      const tenths = Math.round(time * 1e4) - (local ? new Date(time * 1000).getTimezoneOffset() * 6e5 : 0);
      const milliseconds = Math.floor(tenths / 10);
      return new Date(milliseconds).toISOString().slice(0, -1) + (tenths - 10 * milliseconds);
    },
    time(place) {
      const [, ...parts] = place.match(/^(\d+)-?(\d*)-?(\d*) ?(\d*):?(\d*):?([\d.]*)/);
      const [year, month, day, hour, minute, second] = parts.map(Number);
      const whole = [year, (month || 1) - 1, day || 1, hour, minute];
      return (local ? new Date(...whole).getTime() : Date.UTC(...whole)) / 1000 + second;
    },
    axis: { type: "date", ...titled(local ? "Local time" : "Time (UTC)") },
  };
}
