"use strict";

const BEST_RELATIONS = 5;
// Those with a part of their own in a profile. Any other analysis is listed.
const LAID_OUT = ["surface", "offsets", "importance", "syntax", "coreference", "distances"];

/** The direction in which this head reads the relation, if the statistic leaves that open. */
function directed(data, statistic, index) {
  if (statistic.variant !== "either") return statistic;
  const [, forward, backward] = data.statistics.filter(
    (other) => other.analysis === "syntax" && other.name === statistic.name,
  );
  return statistic.backward.includes(index) ? backward : forward;
}

/** The common relations, from the one where this head gains most over the baseline. */
function relationsByGain(data, index) {
  const gain = (statistic) => statistic.values[index] - statistic.baseline;
  return data.statistics
    .filter((statistic) => statistic.variant === "either" && !statistic.rare)
    .sort((a, b) => (a.name === "all") - (b.name === "all") || gain(b) - gain(a));
}

/** The parts of a head's profile. `actions` has chooseHead and chooseStatistic. */
function headProfile(data, index, actions) {
  const of = (analysis) => data.statistics.filter((statistic) => statistic.analysis === analysis);
  const link = (statistic, text = statistic.label) =>
    linkButton(element("bdi", {}, text), () => actions.chooseStatistic(statistic), {
      title: `Colour the map by ${statistic.label}`,
    });
  const part = (name, ...content) => element("div", { class: "part", "data-part": name }, ...content);
  const listing = (name, title, statistics) =>
    statistics.length > 0 &&
    part(name, smallTable([title, ""], statistics.map((s) => [link(s), estimateOf(s, index)])));

  const relations = relationsByGain(data, index).slice(0, BEST_RELATIONS).map((statistic) => [
    [
      link(statistic, statistic.name),
      " ",
      element("span", { class: "aside" }, directed(data, statistic, index).variantLabel),
    ],
    estimateOf(statistic, index),
    textOf(statistic.baseline, statistic),
  ]);
  const coreference = of("coreference")
    .filter((statistic) => statistic.variant === "earlier_words" || statistic.name === "all")
    .map((statistic) => [
      statistic.variant === "earlier_words"
        ? link(statistic)
        : link(statistic, "All, among mentions"),
      estimateOf(statistic, index),
      textOf(statistic.baseline, statistic),
    ]);
  const others = data.statistics.filter((one) => one.inProfile && !LAID_OUT.includes(one.analysis));
  const neighbours = (data.nearest?.[index] ?? []).map((neighbour) =>
    element(
      "li",
      {},
      linkButton(headName(neighbour.index, data.heads), () => actions.chooseHead(neighbour.index)),
      " ",
      element("span", { class: "aside" }, neighbour.divergence),
    ),
  );
  const column = (...parts) =>
    parts.some(Boolean) && element("div", { class: "column" }, parts.filter(Boolean));

  return [
    column(
      relations.length > 0 &&
        part("syntax", smallTable(["Best relations, by gain", "Accuracy", "Baseline"], relations)),
      coreference.length > 0 &&
        part("coreference", smallTable(["Coreference", "Accuracy", "Nearest"], coreference)),
      of("offsets").length > 0 && part("offsets", ...offsetBars(of("offsets"), index)),
      neighbours.length > 0 &&
        part("nearest", element("h4", {}, "Nearest heads, by divergence"), element("ul", {}, neighbours)),
      listing("others", "Other analyses", others),
    ),
    column(
      listing("surface", "Attention", of("surface")),
      listing("importance", "Importance", of("importance")),
    ),
  ];
}

function offsetBars(offsets, index) {
  const most = Math.max(...offsets.map((statistic) => statistic.values[index]));
  const bars = offsets.map((statistic) => {
    const label = `${statistic.label}: ${textOf(statistic.values[index], statistic)}`;
    const bar = element("span");
    bar.style.height = `${most ? (2 * statistic.values[index]) / most : 0}rem`;
    return element("div", { role: "img", title: label, "aria-label": label }, bar, statistic.name);
  });
  const scale = element("span", { class: "aside" }, `tallest: ${textOf(most, offsets[0])}`);
  return [element("h4", {}, "Attention by offset ", scale), element("div", { class: "bars" }, bars)];
}
