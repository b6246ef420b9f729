"use strict";
// Reads what packing.py wrote. Weights are whole thousandths, and are never added up here.

const viewer = pageData("viewer");
const NO_WEIGHT = -1;

async function unpack(text, count) {
  const binary = atob(text);
  const packed = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) packed[i] = binary.charCodeAt(i);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Uint16Array(bytes.subarray(0, count));
  let next = count;
  for (let i = bytes.indexOf(255); i >= 0 && i < count; i = bytes.indexOf(255, i + 1)) {
    values[i] = bytes[next] + 256 * bytes[next + 1];
    next += 2;
  }
  return values;
}

/** A head's whole map, row after row. */
async function wholeMap(maps, level) {
  const n = viewer.axes[level].labels.length;
  if (level === "token" || !maps.token) return unpack(maps[level], n * n);
  // Between words of one piece, the weight is that of the pieces; only the rest are stored.
  const piece = viewer.onlyPiece;
  const unsplit = piece.filter((index) => index >= 0).length;
  const pieces = viewer.axes.token.labels.length;
  const [byPiece, rest] = await Promise.all([
    wholeMap(maps, "token"),
    unpack(maps.word, n * n - unsplit * unsplit),
  ]);
  const values = new Uint16Array(n * n);
  for (let i = 0, next = 0; i < n; i++) {
    for (let j = 0; j < n; j++) {
      const shared = piece[i] >= 0 && piece[j] >= 0;
      values[i * n + j] = shared ? byPiece[piece[i] * pieces + piece[j]] : rest[next++];
    }
  }
  return values;
}

/** One head as the controls say to show it. Hiding special tokens rescales nothing. */
async function loadMap(head, { level, weighting, special, arcs }) {
  const entry = viewer.packed[head][weighting];
  const axis = viewer.axes[level];
  const whole = await wholeMap(entry.maps, level);
  const kept = [...axis.word.keys()].filter((i) => special || axis.word[i] >= 0);
  const n = kept.length;
  const values = new Uint16Array(n * n);
  let top = 1;
  for (let i = 0; i < n; i++) {
    const row = kept[i] * axis.word.length;
    for (let j = 0; j < n; j++) {
      const value = whole[row + kept[j]];
      values[i * n + j] = value;
      if (value > top) top = value;
    }
  }
  const word = kept.map((i) => axis.word[i]);
  const masks = viewer.masks[viewer.maskOfLayer[Math.floor(head / viewer.heads.length)]];
  const second = word.indexOf(viewer.secondSegment);
  return {
    boundary: second > 0 ? second : null,
    head, level, weighting, special, n, values, top, word,
    isMasked: (i, j) => forbids(masks[level], kept[i], kept[j]),
    maskNote: masks[level]?.note ?? "",
    labels: kept.map((i) => axis.labels[i]),
    specialShare: entry.special[level],
    found: entry.found,
    arcs: arcs && viewer.tree ? goldArcs(word, new Set(entry.found), masks.word) : [],
  };
}

function forbids(mask, row, column) {
  return mask !== null && (column < mask.starts[row] || column >= mask.ends[row]);
}

/** Each gold edge, with the first and last row of its two words. */
function goldArcs(word, found, wordMask) {
  const wordRow = (index) => viewer.axes.word.word.indexOf(index);
  const rows = (index) => [word.indexOf(index), word.lastIndexOf(index)];
  return viewer.tree.parents.flatMap((parent, index) => parent < 0 ? [] : [{
    dependent: rows(index),
    parent: rows(parent),
    relation: viewer.tree.relations[index],
    found: found.has(index),
    masked: forbids(wordMask, wordRow(index), wordRow(parent)),
  }]);
}

/**
 * The map on `side` × `side` cells. Each takes its block's largest weight, so that no peak
 * vanishes, and is NO_WEIGHT if the mask forbids all of its block.
 */
function pooled({ values, n, isMasked }, side) {
  const block = Array.from({ length: n }, (_, i) => Math.floor(((i + 0.5) * side) / n));
  const largest = new Int16Array(side * side).fill(NO_WEIGHT);
  for (let i = 0; i < n; i++) {
    for (let j = 0; j < n; j++) {
      const cell = block[i] * side + block[j];
      const value = values[i * n + j];
      if (value > largest[cell] && (value > 0 || !isMasked(i, j))) largest[cell] = value;
    }
  }
  return largest;
}

function headName(head) {
  const width = viewer.heads.length;
  return `${viewer.layers[Math.floor(head / width)]}-${viewer.heads[head % width]}`;
}

function cellText({ values, n, isMasked }, i, j) {
  return isMasked(i, j) ? "masked" : weightText(values[i * n + j]);
}

function weightText(thousandths) {
  if (thousandths === 0 && viewer.floor > 1) return `<${(viewer.floor / 1000).toFixed(3)}`;
  return (thousandths / 1000).toFixed(3);
}
