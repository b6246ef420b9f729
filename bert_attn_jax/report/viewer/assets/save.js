"use strict";
// Saves a panel's picture as a file, with a caption that says what it shows.

const MOST_VECTOR_CELLS = 128;

/** Small maps become squares: some PDF readers and editors blur a stretched image. */
function cellSquares(shape) {
  if (shape.kind !== "cells" || shape.side > MOST_VECTOR_CELLS) return [shape];
  const { x, y, side, values, top } = shape;
  const cell = shape.extent / side;
  return Array.from(values).flatMap((value, index) => value === 0 ? [] : [
    boxShape(x + (index % side) * cell, y + Math.floor(index / side) * cell, cell, cell, {
      fill: hexColour(cellColour(value, top)),
      crisp: true,
    }),
  ]);
}

function wrappedText(text, width, style) {
  const lines = [];
  for (const word of text.split(" ").filter(Boolean)) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length && textWidth(longer, style) <= width) lines[lines.length - 1] = longer;
    else lines.push(word);
  }
  return lines;
}

function shifted(shape, dx, dy) {
  if (shape.kind !== "path") return { ...shape, x: shape.x + dx, y: shape.y + dy };
  const steps = shape.steps.map(([verb, ...numbers]) =>
    [verb, ...numbers.map((number, index) => number + (index % 2 ? dy : dx))]);
  return { ...shape, steps };
}

/** The picture to save. It is laid out for paper, whatever the width of the window. */
function sheetOf(kind, map, { from, to }, labelEvery) {
  const smallestCell = labelEvery || map.n <= MOST_VECTOR_CELLS ? LABELLED_CELL : 2;
  const picture = kind === "lines" ? linesPicture(map, 520, true) : heatPicture(map, 520, smallestCell, true);
  const parts = { ...picture.parts };
  let { height, note } = picture;
  if (kind === "heat") {
    parts.scale = scaleShapes(map, picture.margin, height + 4);
    height += 34;
  } else if (from !== null || to !== null) {
    Object.assign(parts, { links: [], focus: picture.focus(from, to) });
    note = "";
  }
  const width = Math.max(picture.width, (picture.margin ?? 0) + scaleWidth(map));
  const small = { size: 10, fill: MUTED };
  const strength = kind === "lines" ? `A solid line is ${weightText(map.top)}.` : "";
  const caption = wrappedText(
    [`${viewer.model}.`, describeMap(map), strength, note.replace(/;.*/, "."), viewer.leftOut].join(" "),
    width,
    small,
  );
  parts.caption = [
    textShape(0, -14, `Head ${headName(map.head)}`, { size: 14, bold: true }),
    ...caption.map((text, line) => textShape(0, height + 10 + 13 * line, text, small)),
  ];
  const size = { width: width + 20, height: height + 13 * caption.length + 44 };
  const placed = Object.entries(parts).map(([name, shapes]) =>
    [name, shapes.flatMap(cellSquares).map((shape) => shifted(shape, 10, 32))]);
  const paper = [boxShape(0, 0, size.width, size.height, { fill: "#ffffff" })];
  return { ...size, parts: { paper, ...Object.fromEntries(placed) } };
}

function svgFile(sheet) {
  return new Blob([new XMLSerializer().serializeToString(svgOf(sheet))], { type: "image/svg+xml" });
}

async function pngFile(sheet) {
  const image = new Image();
  image.src = URL.createObjectURL(svgFile(sheet));
  await image.decode();
  // Phones refuse a canvas of more than 16 million pixels, or longer than 16,384.
  const scale = Math.min(
    3, Math.sqrt(16e6 / (sheet.width * sheet.height)), 16384 / Math.max(sheet.width, sheet.height));
  const [width, height] = [sheet.width, sheet.height].map((side) => Math.floor(side * scale));
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
  URL.revokeObjectURL(image.src);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

async function saveSheet(sheet, name, format) {
  const file = await { svg: svgFile, png: pngFile, pdf: pdfFile }[format](sheet);
  const href = URL.createObjectURL(file);
  element("a", { href, download: `${name}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
