"use strict";

(function showHeadMap() {
  const data = pageData("heads");
  const node = (name) => document.getElementById(`map-${name}`);

  const actions = {
    chooseHead(index) {
      head = index;
      show();
      keepInAddress(statistic, grid.cells[head]);
    },
    chooseStatistic(chosen) {
      statistic = chosen;
      paint();
      actions.chooseHead(head);
    },
  };
  const grid = headGrid(node("grid"), data.layers, data.heads, actions.chooseHead);
  const showInMenu = statisticMenu(node("menu"), data.statistics, actions.chooseStatistic);
  let [statistic = data.statistics[data.start], head = statistic.highest] =
    choiceInAddress(data.statistics, grid.cells);

  function paint() {
    showInMenu(statistic);
    const { values, highest, significant } = statistic;
    grid.paint(values, statistic, colourScale(data.scales, values, statistic), significant);
    node("meaning").replaceChildren(
      `${statistic.meaning} Highest: `,
      linkButton(`head ${headName(highest, data.heads)}`, () => actions.chooseHead(highest)),
      ` at ${textOf(values[highest], statistic)}.`,
      significant ? ` ${SIGNIFICANT}` : "",
    );
  }

  function show() {
    grid.select(head);
    const tags = (data.behaviours?.[head] ?? []).map((text) => element("li", {}, text));
    node("name").textContent = `Head ${headName(head, data.heads)}`;
    node("tags").replaceChildren(...tags);
    node("value").replaceChildren(
      element("bdi", {}, statistic.label),
      ": ",
      element("b", {}, estimateOf(statistic, head)),
    );
    redraw(node("profile"), headProfile(data, head, actions));
    redraw(node("examples"), headExamples(data, statistic, head));
  }

  const gridOf = (cell) => (data.sections.includes(cell.closest("section").id) ? grid : null);
  linkHeads(data.statistics, gridOf, (index, ofRow) => {
    head = index;
    actions.chooseStatistic(ofRow ?? statistic);
  });
  paint();
  show();
})();
