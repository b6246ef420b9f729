"use strict";

/** Fills `node` with menus for choosing a statistic. Returns a function that shows a choice. */
function statisticMenu(node, statistics, onChoose) {
  const familyOf = (chosen) =>
    statistics.filter((other) => other.analysis === chosen.analysis && other.name === chosen.name);
  const option = (statistic, text) =>
    element("option", { value: statistics.indexOf(statistic) }, text);

  const groups = new Map();
  for (const statistic of statistics) {
    if (familyOf(statistic)[0] !== statistic) continue;
    if (!groups.has(statistic.group)) {
      groups.set(statistic.group, element("optgroup", { label: statistic.group }));
    }
    groups.get(statistic.group).append(option(statistic, statistic.label));
  }
  const main = element("select", { id: "statistic" }, [...groups.values()]);
  const variants = element("select", { id: "variant", "aria-label": "How the head is read" });
  node.append(element("label", {}, element("b", {}, "Colour\u00a0by"), main), variants);

  let current = null;
  main.addEventListener("change", () => {
    const family = familyOf(statistics[main.value]);
    onChoose(family.find((other) => other.variant === current.variant) ?? family[0]);
  });
  variants.addEventListener("change", () => onChoose(statistics[variants.value]));

  return (statistic) => {
    current = statistic;
    const family = familyOf(statistic);
    main.value = statistics.indexOf(family[0]);
    variants.replaceChildren(...family.map((other) => option(other, other.variantLabel)));
    variants.value = statistics.indexOf(statistic);
    variants.hidden = family.length < 2;
  };
}
