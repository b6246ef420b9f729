"use strict";
// A head as lines from each token on the left to those it attends to, with the gold tree beside.

const LINE_TOP = 24;

/** The least weight that gets a line, so that a long input's lines stay quick and legible. */
function weakestLine({ values, top }) {
  const counts = new Uint32Array(top + 1);
  for (let i = 0; i < values.length; i++) counts[values[i]]++;
  let weakest = top;
  for (let total = counts[top]; weakest > 1; weakest--) {
    total += counts[weakest - 1];
    if (total > viewer.mostLines) break;
  }
  return weakest;
}

/** Sets each arc's height: one more than that of the highest arc inside it. */
function stackedArcs(arcs) {
  const stacked = arcs.map((arc) => {
    const ends = [arc.dependent[0], arc.parent[0]];
    return { ...arc, low: Math.min(...ends), high: Math.max(...ends), height: 1 };
  });
  stacked.sort((a, b) => a.high - a.low - (b.high - b.low));
  stacked.forEach((arc, index) => {
    const inside = stacked.slice(0, index).filter((a) => a.low >= arc.low && a.high <= arc.high);
    arc.height += Math.max(0, ...inside.map((a) => a.height));
  });
  return stacked;
}

function arcShapes(arc, x, bulge, y) {
  const [from, to] = [y(arc.parent[0]) + Math.sign(arc.dependent[0] - arc.parent[0]) * 4,
    y(arc.dependent[0])];
  const curve = [["M", x, from], ["C", x - bulge, from, x - bulge, to, x - 4, to]];
  const arrow = [["M", x, to], ["L", x - 5, to - 2.6], ["L", x - 5, to + 2.6], ["Z"]];
  const stroke = arc.found ? { width: 1.6 } : { width: 1, dash: [3, 2] };
  const colour = arcColour(arc);
  return [pathShape(curve, { stroke: colour, ...stroke }), pathShape(arrow, { fill: colour })];
}

/** `focus(from, to)` gives the shapes that single out a row, or else a column. */
function linesPicture(map, room, wholeWords = false) {
  const { n, values, top } = map;
  const rowHeight = Math.max(16, Math.min(28, Math.floor(440 / n)));
  const limit = Math.min(160, room / (map.arcs.length ? 4.7 : 3.7));
  const labels = fittedLabels(map.labels, wholeWords ? WHOLE_WORD : limit);
  const arcs = stackedArcs(map.arcs);
  const relations = fittedLabels(arcs.map((arc) => arc.relation), wholeWords ? WHOLE_WORD : 80);
  const highest = Math.max(1, ...arcs.map((arc) => arc.height));
  const arcStep = Math.min(12, (room > 600 ? 130 : 52) / highest);
  const treeEnd = arcs.length ? 0.75 * (10 + arcStep * highest) + 2 : 0;
  const labelWidth = Math.max(labels.width, 30) + 10;
  const left = treeEnd + relations.width * (10 / 12) + (arcs.length ? 6 : 0) + labelWidth;
  const right = left + Math.max(70, Math.min(room > 600 ? 320 : 150, room - left - labelWidth - 42));
  const width = Math.ceil(right + labelWidth + 42);
  const y = (row) => LINE_TOP + (row + 0.5) * rowHeight;
  const link = (i, j, opacity) =>
    lineShape(left, y(i), right, y(j), { stroke: BLUE, width: 1.8, opacity });

  const weakest = weakestLine(map);
  const links = [];
  for (let cell = 0; cell < values.length; cell++) {
    if (values[cell] >= weakest) links.push(link(Math.floor(cell / n), cell % n, values[cell] / top));
  }
  const fill = (row) => (map.word[row] < 0 ? MUTED : INK);
  const heading = { size: 11, fill: MUTED, bold: true };
  const parts = {
    links,
    boundary: map.boundary === null ? [] : [left - labelWidth, right].map((x) =>
      lineShape(x, y(map.boundary - 0.5), x + labelWidth, y(map.boundary - 0.5), BOUNDARY)),
    focus: [],
    titles: [
      textShape(left - 5, 10, "From", { ...heading, anchor: "end" }),
      textShape(right + 5, 10, "To", heading),
      ...(arcs.length ? [textShape(0, 10, "Gold tree", { ...heading, fill: GOLD })] : []),
    ],
    arcs: arcs.flatMap((arc) => arcShapes(arc, treeEnd, 10 + arcStep * arc.height, y)),
    relations: arcs.map((arc, i) =>
      textShape(treeEnd + 3, y(arc.dependent[0]), relations.texts[i], { size: 10, fill: arcColour(arc) })),
    from: labels.texts.map((text, i) =>
      textShape(left - 5, y(i), text, { anchor: "end", fill: fill(i) })),
    to: labels.texts.map((text, i) => textShape(right + 5, y(i), text, { fill: fill(i) })),
  };

  function focus(from, to) {
    if (from === null && to === null) return [];
    const band = (x, row, opacity) =>
      boxShape(x, y(row) - rowHeight / 2, labelWidth, rowHeight, { fill: BLUE, opacity });
    const [own, other] = from === null ? [right, left - labelWidth] : [left - labelWidth, right];
    const shapes = [band(own, from ?? to, 0.25)];
    for (let k = 0; k < n; k++) {
      const [i, j] = from === null ? [k, to] : [from, k];
      const value = values[i * n + j];
      if (value) shapes.push(link(i, j, value / top), band(other, k, (0.45 * value) / top));
      const style = { size: 11, anchor: "end", fill: value * 5 >= top ? INK : MUTED };
      const bold = from !== null && k === to;
      shapes.push(textShape(width - 1, y(k), cellText(map, i, j), { ...style, bold }));
    }
    return shapes;
  }

  function hit(x, yAt) {
    const row = Math.floor((yAt - LINE_TOP) / rowHeight);
    if (row < 0 || row >= n) return null;
    return x < (left + right) / 2 ? { from: row, to: null } : { from: null, to: row };
  }

  const note = weakest > viewer.floor
    ? `Lines are drawn from ${weightText(weakest)} up; choose a token to see all of its lines.`
    : "";
  const place = (from, to) => ({ x: 0, y: y(from ?? to) });
  return { width, height: LINE_TOP + n * rowHeight + 4, parts, focus, hit, place, note };
}
