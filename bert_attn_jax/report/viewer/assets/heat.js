"use strict";
// A head as a heat map: a row for each attending token, a column for each attended one.

const LABELLED_CELL = 13;

/** The largest font that labels every token, or else the usual one on every `step`th token. */
function heatLayout(n, labelWidth, room, smallestCell) {
  function withFont(size) {
    const margin = Math.ceil((labelWidth * size) / 12) + 26;
    const fitting = Math.min(30, (room - margin - 8) / n);
    const cell = Math.max(smallestCell, fitting >= LABELLED_CELL ? Math.floor(fitting) : fitting);
    return { margin, cell, size, step: 1 };
  }
  const layouts = [12, 11, 10, 9].map(withFont);
  const thinned = { ...layouts[0], step: Math.ceil(16 / layouts[0].cell) };
  return layouts.find(({ cell, size }) => cell >= size + 0.5) ?? thinned;
}

/** Fits `room` pixels, unless that would make a cell smaller than `smallestCell`. */
function heatPicture(map, room, smallestCell = 0, wholeWords = false) {
  const { n } = map;
  const limit = Math.max(72, Math.min(130, room - 34 - n * 20));
  const labels = fittedLabels(map.labels, wholeWords ? WHOLE_WORD : limit);
  room += Math.max(0, labels.width - limit);
  const { margin, cell, step, size } = heatLayout(n, labels.width, room, smallestCell);
  const extent = cell * n;
  const at = (index) => margin + index * cell;
  // The last token always has its label: in BERT it is a separator, and often the darkest column.
  const labelled = [...Array(n).keys()].filter((i) => i === n - 1 || (i % step === 0 && i < n - step));
  const side = Math.max(1, Math.min(n, Math.floor(extent * Math.max(1, devicePixelRatio))));
  const [width, height] = [Math.ceil(at(n)) + 8, Math.ceil(at(n)) + 8];

  const style = (index) => ({ size, fill: map.word[index] < 0 ? MUTED : INK });
  const tick = { stroke: MUTED, width: 0.6 };
  const heading = { size: 11, fill: MUTED, bold: true, anchor: "middle" };
  const middle = margin + Math.min(extent, room - margin) / 2;
  const span = ([first, last]) => (last - first + 1) * cell;
  const parts = {
    cells: [
      { kind: "cells", x: margin, y: margin, extent, side, values: pooled(map, side), top: map.top },
      // Just outside, as the first and the last column may be a single pixel wide.
      boxShape(margin - 0.5, margin - 0.5, extent + 1, extent + 1, { stroke: GREY, width: 1 }),
    ],
    arcs: map.arcs.map((arc) =>
      boxShape(at(arc.parent[0]), at(arc.dependent[0]), span(arc.parent), span(arc.dependent), {
        stroke: arcColour(arc),
        width: Math.min(1, cell / 8) * (arc.found ? 2 : 1),
        dash: arc.found ? undefined : [3, 2],
      })),
    boundary: map.boundary === null ? [] : [
      lineShape(margin, at(map.boundary), at(n), at(map.boundary), BOUNDARY),
      lineShape(at(map.boundary), margin, at(map.boundary), at(n), BOUNDARY),
    ],
    focus: [],
    // Each axis has a white ground, as it stays in place while a large map scrolls under it.
    rows: [
      boxShape(0, 0, margin - 1, height, { fill: "#ffffff" }),
      textShape(7, middle, "From", { ...heading, upright: true }),
      ...labelled.flatMap((i) => [
        lineShape(margin - 3, at(i + 0.5), margin, at(i + 0.5), tick),
        textShape(margin - 6, at(i + 0.5), labels.texts[i], { ...style(i), anchor: "end" }),
      ]),
    ],
    columns: [
      boxShape(margin - 1, 0, width - margin + 1, margin - 1, { fill: "#ffffff" }),
      textShape(middle, 7, "To", heading),
      ...labelled.flatMap((j) => [
        lineShape(at(j + 0.5), margin - 3, at(j + 0.5), margin, tick),
        textShape(at(j + 0.5), margin - 6, labels.texts[j], { ...style(j), upright: true }),
      ]),
    ],
    corner: step > 1 ? [] : [boxShape(0, 0, margin - 1, margin - 1, { fill: "#ffffff" })],
  };

  function focus(from, to) {
    const outline = { stroke: INK, width: 0.8 };
    return [
      ...(from === null ? [] : [boxShape(margin, at(from), extent, cell, outline)]),
      ...(to === null ? [] : [boxShape(at(to), margin, cell, extent, outline)]),
    ];
  }

  function hit(x, y) {
    const [from, to] = [y, x].map((place) => Math.floor((place - margin) / cell));
    if (Math.max(from, to) >= n || Math.max(from, to) < 0) return null;
    return { from: from < 0 ? null : from, to: to < 0 ? null : to };
  }

  const note = (step > 1 ? `One token in ${step} is labelled.` : "")
    + (side < n ? " Where cells share a pixel, it shows the largest." : "");
  const place = (from, to) => ({ x: at((to ?? 0) + 0.5), y: at((from ?? 0) + 0.5) });
  return { width, height, parts, focus, hit, place, margin, note, thinned: step > 1 };
}

const scaleWidth = (map) => (map.maskNote ? 370 : 300);

/** The colour scale, from 0 to the largest weight shown. */
function scaleShapes(map, x, y) {
  const [length, steps] = [200, 50];
  const shapes = Array.from({ length: steps }, (_, i) =>
    boxShape(x + (i * length) / steps, y, length / steps, 9, {
      fill: hexColour(rampColour(((i + 0.5) / steps) ** 2)),
      crisp: true,
    }));
  shapes.push(boxShape(x, y, length, 9, { stroke: MUTED, width: 0.6 }));
  const ticks = new Set([0, 1 / 9, 4 / 9, 1].map((share) => Math.round(share * map.top)));
  for (const value of ticks) {
    const place = x + length * Math.sqrt(value / map.top);
    const text = value ? (value / 1000).toFixed(3) : "0";
    shapes.push(
      lineShape(place, y + 9, place, y + 12, { stroke: MUTED, width: 0.6 }),
      textShape(place, y + 19, text, { size: 10, anchor: "middle", fill: MUTED }),
    );
  }
  const legend = { size: 10, fill: MUTED };
  if (map.maskNote) {
    shapes.push(
      boxShape(x + 300, y, 14, 9, { fill: MASKED }),
      boxShape(x + 300, y, 14, 9, { stroke: MUTED, width: 0.6 }),
      textShape(x + 319, y + 4, "masked", legend),
    );
  }
  return [...shapes, textShape(x + length + 8, y + 4, "square-root scale", legend)];
}
