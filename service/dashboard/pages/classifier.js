// A stored classifier: how it did on rows that were held out from its fitting.

import { call, item } from "../api.js";
import { chart, colour, dots, line, titled } from "../chart.js";
import { badge, card, div, el, fill, findings, folded, json, note, shaded, table, tiles } from "../dom.js";
import { number, percent, whole } from "../format.js";
import { selection } from "./selection.js";

const MOST_CLASSES = 40;
const MOST_CURVES = 8;

function confusionCard({ confusion, classes, spec }) {
  const shown = classes.slice(0, MOST_CLASSES);
  const actions = Object.keys(confusion[classes[0]]).sort((a, b) => classes.indexOf(a) - classes.indexOf(b)).slice(0, MOST_CLASSES + 1);
  const rows = shown.map((truth) => {
    const total = Object.values(confusion[truth]).reduce((sum, count) => sum + count, 0);
    return [truth, ...actions.map((action) => shaded(whole(confusion[truth][action]), confusion[truth][action] / total))];
  });
  return card(
    "Confusion matrix",
    note(`Each line is a true class. Its columns count the ${spec.loss ? "actions that were taken" : "classes that were answered"}.`),
    table("matrix", ["Truth", ...actions], rows),
    classes.length > shown.length && note(`These are the first ${MOST_CLASSES} of ${whole(classes.length)} classes.`),
  );
}

function calibrationFigure({ calibration, classes }) {
  const most = Math.max(...calibration.rows.map((row) => row.count));
  const traces = classes.slice(0, MOST_CURVES).map((name, hue) => {
    const rows = calibration.rows.filter((row) => row.class === name);
    const [x, y, counts] = ["predicted", "observed", "count"].map((key) => rows.map((row) => row[key]));
    return dots(name, x, y, hue, {
      marker: { size: counts.map((count) => 6 + 14 * Math.sqrt(count / most)), line: { width: 0 } },
      customdata: counts,
      hovertemplate: "Said %{x:.1%}, was %{y:.1%}, in %{customdata} rows",
    });
  });
  const ideal = line("Perfect", [0, 1], [0, 1], "reading", { line: { color: colour("reading"), width: 1, dash: "dot" }, hoverinfo: "skip" });
  const axis = (title) => ({ ...titled(title), range: [-0.05, 1.05], tickformat: ".0%" });
  return { traces: [ideal, ...traces], layout: { xaxis: axis("Probability given"), yaxis: axis("How often it came true") } };
}

export async function classifier({ root, signal, name }) {
  fill(root, el("h1", {}, name), note("Loading…"));
  const answer = await call(item("classifiers", name), { signal });
  const calibration = chart("Calibration", { tall: true, signal });
  const chosen = selection(answer, signal);
  calibration.node.append(note(
    "Honest probabilities lie on the diagonal. A larger dot stands for more rows, and small ones scatter by chance.",
    answer.classes.length > MOST_CURVES && ` These are the first ${MOST_CURVES} classes.`,
  ));
  fill(
    root,
    div("", div("heading", el("h1", {}, name), badge(answer.spec.kind)), el("p", { class: "muted" }, "Every figure is from rows that were held out while it learned.")),
    tiles([
      ["Rows", whole(answer.count)],
      ["Accuracy", percent(answer.accuracy)],
      ["Mean loss of its actions", number(answer.expected_loss, 3)],
      ["Calibration error", percent(answer.calibration.error)],
    ]),
    div("halves", div("stack", confusionCard(answer), findings(answer.findings, "The checks found nothing amiss."), folded("Spec", json(answer.spec))), calibration.node),
    chosen.node,
  );
  calibration.draw(() => calibrationFigure(answer));
  chosen.draw();
}
