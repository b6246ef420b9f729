"use strict";

(function showHeadMap() {
  const data = pageData("heads");
  const node = (name) => document.getElementById(`map-${name}`);
  let statistic = data.statistics[data.start];
  let head = statistic.highest;

  const actions = {
    chooseHead(index) {
      head = index;
      show();
    },
    chooseStatistic(chosen) {
      statistic = chosen;
      paint();
      show();
    },
  };
  const grid = headGrid(node("grid"), data.layers, data.heads, actions.chooseHead);
  const showInMenu = statisticMenu(node("menu"), data.statistics, actions.chooseStatistic);

  function paint() {
    showInMenu(statistic);
    const { values, highest, significant } = statistic;
    grid.paint(values, statistic, colourScale(data.scales, values, statistic), significant);
    node("meaning").replaceChildren(
      `${statistic.meaning} Highest: `,
      linkButton(`head ${headName(highest, data.heads)}`, () => actions.chooseHead(highest)),
      `, ${textOf(values[highest], statistic)}.`,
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

  // A head's name in any table opens it here.
  for (const cell of document.querySelectorAll("[data-head]")) {
    const index = grid.cells.findIndex((other) => other.dataset.cell === cell.dataset.head);
    if (index < 0 || !data.sections.includes(cell.closest("section").id)) continue;
    const open = () => {
      actions.chooseHead(index);
      node("menu").closest("section").scrollIntoView();
      grid.cells[index].focus({ preventScroll: true });
    };
    cell.replaceChildren(linkButton(cell.dataset.head, open));
  }
  paint();
  show();
})();
