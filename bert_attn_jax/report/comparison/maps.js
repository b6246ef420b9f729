"use strict";

(function showBothMaps() {
  const data = pageData("comparison");
  const node = (name) => document.getElementById(`maps-${name}`);
  const RUNS = ["A", "B"];
  let statistic = data.statistics[data.start];
  const matched = statistic.change !== null;

  // A head for each run; the same one if the heads are matched.
  const sizes = matched ? statistic.change.map((value) => Math.abs(value ?? 0)) : null;
  const chosen = statistic.runs.map((run) =>
    matched ? sizes.indexOf(Math.max(...sizes)) : run.highest,
  );

  function gridFor(name, run) {
    const { layers, heads } = data.runs[run];
    return headGrid(node(name), layers, heads, (index) => {
      if (matched) chosen.fill(index);
      else chosen[run] = index;
      choose(statistic);
    });
  }
  const grids = [gridFor("a", 0), gridFor("b", 1)];
  const changes = matched ? gridFor("change", 0) : null;
  node("change").parentElement.hidden = !matched;
  const showInMenu = statisticMenu(node("menu"), data.statistics, choose);

  function choose(next) {
    if (next !== statistic) {
      statistic = next;
      paint();
    }
    show();
    keepInAddress(statistic, grids[0].cells[chosen[0]]);
  }

  const [kept = statistic, keptHead = chosen[0]] = choiceInAddress(data.statistics, grids[0].cells);
  statistic = kept;
  chosen.fill(keptHead, 0, matched ? 2 : 1);
  linkHeads(data.statistics, (cell) => grids[cell.dataset.run ?? 0], (index, ofRow, grid) => {
    if (matched) chosen.fill(index);
    else chosen[grids.indexOf(grid)] = index;
    choose(ofRow ?? statistic);
  });

  function paint() {
    showInMenu(statistic);
    const { runs, change } = statistic;
    const shared = colourScale(data.scales, runs.flatMap((run) => run.values), statistic);
    grids.forEach((grid, run) => grid.paint(runs[run].values, statistic, shared));
    const significant = statistic.paired?.significant;
    changes?.paint(change, statistic, colourScale(data.scales, change, statistic, true), significant);
    const [a, b] = runs.map((run) => run.meaning);
    const lines = a === b ? [a] : [`A: ${a}`, `B: ${b}`];
    if (significant) lines.push(`The runs had the same inputs, so the changes are tested in pairs. ${SIGNIFICANT}`);
    node("meaning").replaceChildren(...lines.map((line) => element("p", {}, line)));
  }

  function show() {
    grids.forEach((grid, run) => grid.select(chosen[run]));
    changes?.select(chosen[0]);
    const reading = (title, value) => element("span", {}, element("b", {}, title), " ", value);
    const readings = statistic.runs.map((values, run) => {
      const name = headName(chosen[run], data.runs[run].heads);
      return reading(`Head ${name} in ${RUNS[run]}:`, estimateOf(values, chosen[run]));
    });
    const moved = { ...statistic, ...statistic.paired, values: statistic.change, signed: true };
    if (matched) readings.push(reading("Change:", estimateOf(moved, chosen[0])));
    node("reading").replaceChildren(...readings);
  }
  paint();
  show();
})();
