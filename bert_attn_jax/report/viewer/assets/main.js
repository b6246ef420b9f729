"use strict";
// Holds what the user chose, and keeps the grid, the two pictures and the readout in step.

const state = { ...viewer.start, labelEvery: false, focus: NO_FOCUS };
let shownMap = null;
let shownFocus = NO_FOCUS;
let latestRequest = 0;
// As in viewer.css.
const TALLEST_FRAME = 780;

const byId = (id) => document.getElementById(id);
const sameFocus = (a, b) => a.from === b.from && a.to === b.to;

function describeMap(map) {
  const weights = map.weighting === "norm" ? "Norm-weighted attention" : "Attention";
  const share = `${map.specialShare.toFixed(3)} of it on average`;
  const special = map.special
    ? `Special tokens get ${share}.`
    : `Special tokens, which get ${share}, are hidden; the rest is not rescaled.`;
  const parsed = `For ${map.found.length} of ${map.arcs.length} dependents, the most-attended other word`
    + " is the gold parent (solid orange; dashed if not).";
  const masked = map.arcs.filter((arc) => arc.masked).length;
  return [
    `${weights} between ${map.level === "word" ? "words" : "pieces"}.`,
    viewer.axes.word.word.includes(-1) && special,
    map.boundary && "A dashed line parts the two segments.",
    map.maskNote,
    map.arcs.length && parsed,
    masked && `The mask hides the parent from ${masked} of them (grey).`,
  ].filter(Boolean).join(" ");
}

/** A cell's weight, or the three largest of a row or a column. */
function readout({ from, to }) {
  const { n, values, labels, isMasked } = shownMap;
  const token = (index) => element("bdi", {}, labels[index]);
  const weight = (i, j) => element("b", {}, cellText(shownMap, i, j));
  if (from === null && to === null) {
    return [element("span", { class: "muted" }, "Point at a token or a cell for its weights; click to keep it.")];
  }
  if (from !== null && to !== null) return [token(from), " → ", token(to), " ", weight(from, to)];
  const value = (k) => values[(from ?? k) * n + (to ?? k)];
  const permitted = [...labels.keys()].filter((k) => !isMasked(from ?? k, to ?? k));
  const largest = permitted.sort((a, b) => value(b) - value(a)).slice(0, 3);
  return [
    token(from ?? to),
    from === null ? " ← " : " → ",
    ...largest.flatMap((k, rank) => [rank ? " · " : "", token(k), " ", weight(from ?? k, to ?? k)]),
  ];
}

function showFocus(focus) {
  shownFocus = focus;
  lines.showFocus(focus);
  heat.showFocus(focus);
  byId("readout").replaceChildren(...readout(focus));
}

function preview(focus) {
  if (shownMap && !sameFocus(focus ?? state.focus, shownFocus)) showFocus(focus ?? state.focus);
}

function keepFocus(focus) {
  if (!shownMap) return;
  state.focus = focus;
  showFocus(focus);
  // The window follows the picture in use, and side by side both.
  const isStacked = lines.root.offsetTop !== heat.root.offsetTop;
  const [other, used] = heat.root.contains(document.activeElement) ? [lines, heat] : [heat, lines];
  other.reveal(focus, !isStacked);
  used.reveal(focus, true);
}

const stepped = (index, step) =>
  index === null ? 0 : Math.max(0, Math.min(shownMap.n - 1, index + step));
const pointer = {
  preview,
  choose: (focus) => keepFocus(sameFocus(focus, state.focus) ? NO_FOCUS : focus),
};
const lines = new Panel("lines", {
  ...pointer,
  move(down, across) {
    const { from, to } = state.focus;
    const row = stepped(from ?? to, down);
    const onRight = across ? across > 0 : from === null && to !== null;
    keepFocus(onRight ? { from: null, to: row } : { from: row, to: null });
  },
});
const heat = new Panel("heat", {
  ...pointer,
  move: (down, across) =>
    keepFocus({ from: stepped(state.focus.from, down), to: stepped(state.focus.to, across) }),
});
const grid = new HeadGrid((head) => update({ head }));

function drawPictures() {
  const room = byId("pictures").clientWidth;
  lines.root.hidden = state.figure === "heat_map";
  heat.root.hidden = state.figure === "lines";
  const sideBySide = state.figure === "both" && room >= 540;
  // Less the scroll bar that a long input brings.
  lines.show(linesPicture(shownMap, sideBySide ? 0.42 * room : room - 16));
  const heatRoom = Math.min(TALLEST_FRAME, heat.root.clientWidth || room) - 2;
  heat.show(heatPicture(shownMap, heatRoom, state.labelEvery ? LABELLED_CELL : 0));
  byId("label-every").parentNode.hidden = !heat.picture.thinned && !state.labelEvery;
  const scale = { width: scaleWidth(shownMap), height: 28, parts: { scale: scaleShapes(shownMap, 6, 2) } };
  byId("scale").replaceChildren(svgOf(scale));
  byId("strength").textContent = `A solid line is ${weightText(shownMap.top)}.`;
  showFocus(state.focus);
}

async function update(changes) {
  if ("level" in changes || "special" in changes) state.focus = NO_FOCUS;
  Object.assign(state, changes);
  const request = ++latestRequest;
  byId("detail").setAttribute("aria-busy", true);
  grid.mark(state.head);
  showWhyBest(state.head);
  const map = await loadMap(state.head, state);
  if (request !== latestRequest) return;
  shownMap = map;
  if (Math.max(state.focus.from, state.focus.to) >= map.n) state.focus = NO_FOCUS;
  byId("head-name").textContent = headName(map.head);
  byId("description").textContent = describeMap(map);
  drawPictures();
  if ("labelEvery" in changes) heat.reveal(state.focus);
  showProfile(map.head, (head) => update({ head }));
  grid.paint(state);
  byId("detail").setAttribute("aria-busy", false);
}

for (const input of document.querySelectorAll("input[name]")) {
  const isSwitch = input.type === "checkbox";
  input.checked = isSwitch ? state[input.name] : state[input.name] === input.value;
  input.addEventListener("change", () => update({ [input.name]: isSwitch ? input.checked : input.value }));
}
byId("best-head")?.addEventListener("change", ({ target }) => {
  update(target.value ? { head: Number(target.value) } : {});
});
for (const button of document.querySelectorAll("[data-format]")) {
  button.addEventListener("click", () => {
    const kind = button.closest("figure").id;
    const sheet = sheetOf(kind, shownMap, state.focus, state.labelEvery);
    saveSheet(sheet, `head-${headName(shownMap.head)}-${kind}`, button.dataset.format);
  });
}
let laidOutFor = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== laidOutFor) update({});
  laidOutFor = innerWidth;
});
update({});
