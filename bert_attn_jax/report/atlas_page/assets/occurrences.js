"use strict";
// A word's occurrences: their groups, their markers, and their sentences as text.

const atlas = pageData("atlas");

// Characters on each side of the word, in a tooltip.
const AROUND = 80;

// Groups differ in shape as well as colour.
const MARKERS = [
  "M-3.6 0a3.6 3.6 0 1 0 7.2 0a3.6 3.6 0 1 0 -7.2 0",
  "M-3.2 -3.2h6.4v6.4h-6.4z",
  "M0 -4.6l4.4 7.8h-8.8z",
  "M0 -4.6l4.4 4.6l-4.4 4.6l-4.4 -4.6z",
  "M0 4.6l4.4 -7.8h-8.8z",
  "M-1.5 -4.4h3v2.9h2.9v3h-2.9v2.9h-3v-2.9h-2.9v-3h2.9z",
  "M0 -2l2.3 -2.3l2 2l-2.3 2.3l2.3 2.3l-2 2l-2.3 -2.3l-2.3 2.3l-2 -2l2.3 -2.3l-2.3 -2.3l2 -2z",
];

/** The commonest values of a field get a colour each; the rest, and the unknown, are grey. */
function groupsOf(occurrences, field) {
  const { series, other } = atlas.colours;
  if (field === "none") {
    return [{ name: "", members: [...occurrences.keys()], style: { d: MARKERS[0], fill: series[0] } }];
  }
  const byValue = new Map();
  occurrences.forEach((occurrence, index) => {
    if (!byValue.has(occurrence[field])) byValue.set(occurrence[field], []);
    byValue.get(occurrence[field]).push(index);
  });
  const known = [...byValue].filter(([value]) => value !== null);
  known.sort((a, b) => b[1].length - a[1].length);
  const rare = known.splice(MARKERS.length);
  return [
    ...known.map(([name, members], rank) =>
      ({ name, members, style: { d: MARKERS[rank], fill: series[rank] } })),
    {
      name: `${rare.length} rarer`,
      members: rare.flatMap(([, members]) => members),
      within: rare.map(([name, members]) => ({ name, members })),
      style: { d: MARKERS[1], fill: other },
    },
    {
      name: "not known",
      members: byValue.get(null) ?? [],
      style: { d: MARKERS[0], fill: "#fff", stroke: other },
    },
  ].filter((group) => group.members.length);
}

function markerIcon(style) {
  const attributes = { width: 14, height: 14, viewBox: "-5.5 -5.5 11 11", "aria-hidden": "true" };
  return svgElement("svg", attributes, svgElement("path", style));
}

function sentenceOf({ parts: [before, word, after] }) {
  return element("span", { class: "sentence", dir: "auto" }, before, element("mark", {}, word), after);
}

/** With only the words around the marked one, since an input may be a whole paragraph. */
function excerptOf({ parts: [before, word, after] }) {
  const [left, right] = [Array.from(before), Array.from(after)];
  const start = left.length > AROUND ? `…${left.slice(-AROUND).join("").replace(/^\S{1,20}\s/, " ")}` : before;
  const end = right.length > AROUND ? `${right.slice(0, AROUND).join("").replace(/\s\S{1,20}$/, " ")}…` : after;
  return sentenceOf({ parts: [start, word, end] });
}

function tagsOf({ sense, pos }) {
  return [pos, sense].filter(Boolean).join(" · ");
}

/** The indices of the sentences that hold this text, in any case, or whose sense it names. */
function searchSentences(occurrences, query) {
  const folded = (text) => text.normalize("NFKC").toLowerCase();
  const wanted = folded(query);
  const isSense = (sense) => sense === wanted || (wanted.includes("%") && sense.includes(wanted));
  const matches = ({ parts, sense }) => folded(parts.join("")).includes(wanted) || isSense(folded(sense ?? ""));
  return [...occurrences.keys()].filter((i) => matches(occurrences[i]));
}
