"use strict";

/** The name of the head at this place in layer order, counted from 1. */
function headName(index, headsInLayer) {
  return `${Math.floor(index / headsInLayer) + 1}-${(index % headsInLayer) + 1}`;
}

/** A statistic's number without its unit. It arrives rounded, so this only pads it. */
function digitsOf(value, statistic, signed = statistic.signed) {
  if (value === null) return "–";
  const sign = value < 0 ? "−" : signed && value > 0 ? "+" : "";
  return sign + Math.abs(value).toFixed(statistic.digits);
}

function textOf(value, statistic, signed = statistic.signed) {
  if (value === null) return "–";
  const unit = signed && statistic.unit === "%" ? "\u00a0pts" : statistic.unit;
  return digitsOf(value, statistic, signed) + unit;
}

/** A head's value followed by its interval, as nodes. */
function estimateOf(statistic, index) {
  const text = textOf(statistic.values[index], statistic);
  const ends = [statistic.low?.[index] ?? null, statistic.high?.[index] ?? null];
  const interval = ends.map((end) => digitsOf(end, statistic)).join(ends[0] < 0 || statistic.signed ? " to " : "–");
  return [text, " ", element("span", { class: "interval" }, ends.includes(null) ? "" : interval)];
}

const SIGNIFICANT = "Underlined heads are significant at a false-discovery rate of 5%.";

/** A small table whose rows start with their name. The other cells are numbers. */
function smallTable(titles, rows) {
  const number = (column) => (column ? "number" : null);
  const title = (text, column) => element("th", { scope: "col", class: number(column) }, text);
  const cell = (content, column) =>
    element(column ? "td" : "th", { scope: column ? null : "row", class: number(column) }, content);
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, titles.map(title))),
    element("tbody", {}, rows.map((row) => element("tr", {}, row.map(cell)))),
  );
}

function linkButton(text, onClick, attributes = {}) {
  const button = element("button", { type: "button", class: "link", ...attributes }, text);
  button.addEventListener("click", onClick);
  return button;
}

/** Replaces a node's children. If the focus was among them, it stays on its twin or the node. */
function redraw(node, ...children) {
  const focused = node.contains(document.activeElement) ? document.activeElement : null;
  node.replaceChildren(...children.flat().filter(Boolean));
  if (!focused) return;
  const twin = [...node.querySelectorAll("button")].find((b) => b.textContent === focused.textContent);
  (twin ?? node).focus({ preventScroll: true });
}
