"use strict";

const keyOf = ({ analysis, name, variant }) => [analysis, name, variant].join("/");

/** The statistic and the head's index that the page's address names, each undefined if it doesn't. */
function choiceInAddress(statistics, cells) {
  const query = new URLSearchParams(location.search);
  const head = cells.findIndex((cell) => cell.dataset.cell === query.get("head"));
  return [statistics.find((one) => keyOf(one) === query.get("statistic")), head < 0 ? undefined : head];
}

/** So that Back, a reload and a copied address all show the same. A notebook's frame has no address. */
function keepInAddress(statistic, cell) {
  if (location.href === "about:srcdoc") return;
  const query = new URLSearchParams({ statistic: keyOf(statistic), head: cell.dataset.cell });
  // Browsers refuse hundreds of changes in a few seconds, as from an arrow key that is held.
  clearTimeout(keepInAddress.waiting);
  keepInAddress.waiting = setTimeout(() => history.replaceState(null, "", `?${query}${location.hash}`), 100);
}

/** Makes a link of each head that a table names. `open` gets its index and its row's statistic. */
function linkHeads(statistics, gridOf, open) {
  for (const cell of document.querySelectorAll("[data-head]")) {
    const grid = gridOf(cell);
    const index = grid?.cells.findIndex((other) => other.dataset.cell === cell.dataset.head) ?? -1;
    if (index < 0) continue;
    cell.replaceChildren(linkButton(cell.textContent, () => {
      open(index, statistics.find((one) => keyOf(one) === cell.dataset.statistic), grid);
      grid.cells[index].closest("section").scrollIntoView();
      grid.cells[index].focus({ preventScroll: true });
    }));
  }
}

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
  const main = element("select", { id: "statistic", autocomplete: "off" }, [...groups.values()]);
  const variants = element("select", { id: "variant", autocomplete: "off", "aria-label": "How the head is read" });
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
