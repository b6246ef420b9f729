"use strict";
// A picture is {width, height, parts}: named lists of paths, texts and cells. The same picture
// goes to the screen, to SVG and to PDF.

const { INK, MUTED, GREY, BLUE, GOLD, MASKED, RAMP } = viewer.colours;
const BOUNDARY = { stroke: INK, width: 1, dash: [5, 3] };
const FONT = "Helvetica, Arial, sans-serif";
// In pixels: a saved picture cuts no word, but only such things as a long URL.
const WHOLE_WORD = 420;
const ruler = document.createElement("canvas").getContext("2d");

function fontOf({ size = 12, bold = false } = {}) {
  return `${bold ? "bold " : ""}${size}px ${FONT}`;
}

function textWidth(text, style) {
  ruler.font = fontOf(style);
  return ruler.measureText(text).width;
}

/** Labels cut to fit `limit` pixels, and the width of the widest. */
function fittedLabels(labels, limit) {
  const texts = labels.map((label) => {
    if (textWidth(label) <= limit) return label;
    const characters = Array.from(label).slice(0, 160);
    while (textWidth(`${characters.join("")}…`) > limit) characters.pop();
    return `${characters.join("")}…`;
  });
  return { texts, width: Math.ceil(Math.max(0, ...texts.map((text) => textWidth(text)))) };
}

/** `y` is the middle of the letters. An upright text reads upwards. */
function textShape(x, y, text, style = {}) {
  return { kind: "text", x, y, text, size: 12, anchor: "start", fill: INK, ...style };
}

/** Steps are those of an SVG path: ["M", x, y], ["L", x, y], ["C", ...] and ["Z"]. */
function pathShape(steps, style) {
  return { kind: "path", steps, ...style };
}

function lineShape(x1, y1, x2, y2, style) {
  return pathShape([["M", x1, y1], ["L", x2, y2]], style);
}

function boxShape(x, y, width, height, style) {
  const [right, bottom] = [x + width, y + height];
  const corners = [["M", x, y], ["L", right, y], ["L", right, bottom], ["L", x, bottom], ["Z"]];
  return pathShape(corners, style);
}

const channels = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
const hexColour = (rgb) => `#${rgb.map((value) => value.toString(16).padStart(2, "0")).join("")}`;
const RAMP_STOPS = RAMP.map(channels);

/** The colour of a share of the largest weight. The square root keeps small weights visible. */
function rampColour(share) {
  const place = Math.sqrt(share) * (RAMP.length - 1);
  const stop = Math.min(Math.floor(place), RAMP.length - 2);
  const [low, high] = RAMP_STOPS.slice(stop, stop + 2);
  return low.map((value, i) => Math.round(value + (high[i] - value) * (place - stop)));
}

const cellColour = (value, top) => (value === NO_WEIGHT ? channels(MASKED) : rampColour(value / top));
const arcColour = (arc) => (arc.masked ? MUTED : GOLD);

function cellImage({ values, side, top }) {
  const colours = new Uint8ClampedArray(4 * (top + 1 - NO_WEIGHT)).fill(255);
  for (let value = NO_WEIGHT; value <= top; value++) {
    colours.set(cellColour(value, top), 4 * (value - NO_WEIGHT));
  }
  const packed = new Uint32Array(colours.buffer);
  const image = new ImageData(side, side);
  const pixels = new Uint32Array(image.data.buffer);
  for (let i = 0; i < pixels.length; i++) pixels[i] = packed[values[i] - NO_WEIGHT];
  return image;
}

const short = (number) => (typeof number === "number" ? +number.toFixed(3) : number);

const SVG_OF = {
  path: (shape) => svgElement("path", {
    d: shape.steps.flat().map(short).join(" "),
    fill: shape.fill ?? "none",
    stroke: shape.stroke,
    "stroke-width": shape.width,
    "stroke-dasharray": shape.dash?.join(" "),
    opacity: short(shape.opacity),
    "shape-rendering": shape.crisp ? "crispEdges" : null,
  }),
  text: (shape) => svgElement("text", {
    x: short(shape.x),
    y: short(shape.y + 0.35 * shape.size),
    transform: shape.upright ? `rotate(-90 ${short(shape.x)} ${short(shape.y)})` : null,
    "text-anchor": shape.anchor,
    "font-size": shape.size,
    "font-weight": shape.bold ? "bold" : null,
    fill: shape.fill,
  }, shape.text),
  cells: (shape) => {
    const canvas = element("canvas", { width: shape.side, height: shape.side });
    canvas.getContext("2d").putImageData(cellImage(shape), 0, 0);
    const { x, y, extent } = shape;
    const href = canvas.toDataURL();
    return svgElement("image", {
      x, y, width: extent, height: extent, href, style: "image-rendering: pixelated",
    });
  },
};

function svgShapes(shapes) {
  const fragment = document.createDocumentFragment();
  for (const shape of shapes) fragment.append(SVG_OF[shape.kind](shape));
  return fragment;
}

function svgOf({ width, height, parts }) {
  const groups = Object.entries(parts).map(([name, shapes]) =>
    svgElement("g", { class: name }, svgShapes(shapes)));
  const viewBox = `0 0 ${width} ${height}`;
  return svgElement("svg", { width, height, viewBox, "font-family": FONT }, groups);
}
