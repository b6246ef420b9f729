"use strict";

/** Colours for these values: around zero if they are differences or of both signs. */
function colourScale(scales, values, statistic, signed = statistic.signed) {
  const known = values.filter((value) => value !== null);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  const diverging = signed || least < 0;
  const high = (diverging ? Math.max(-least, most) : most) || 10 ** -statistic.digits;
  const fromZero = statistic.unit === "%" || least >= high;
  const low = diverging ? -high : fromZero ? 0 : least;
  const stops = diverging ? scales.diverging : scales.amount;

  function colourOf(value) {
    const place = ((value - low) / (high - low)) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return stops[below].map((part, c) => part + (stops[below + 1][c] - part) * (place - below));
  }
  return { low, high, stops, signed, colourOf };
}

/** Black or white, whichever has more contrast with this colour, by WCAG's formula. */
function inkOn(colour) {
  const [r, g, b] = colour.map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b > 0.179 ? "#000" : "#fff";
}

/** Fills `node` with a cell for each head. It is one tab stop, and arrow keys move within it. */
function headGrid(node, layers, heads, onChoose) {
  const numbers = (count) => Array.from({ length: count }, (_, index) => index);
  const cells = numbers(layers * heads).map((index) =>
    element("div", { role: "gridcell", tabindex: -1, "data-cell": headName(index, heads) }),
  );
  const row = (...children) => element("div", { role: "row" }, ...children);
  const header = (role, text) => element("div", { role }, `${text}`);
  const grid = element(
    "div",
    { role: "grid", "aria-label": "Heads, one row for each layer" },
    row(header("columnheader", ""), numbers(heads).map((head) => header("columnheader", head + 1))),
    numbers(layers).map((layer) =>
      row(header("rowheader", layer + 1), cells.slice(layer * heads, (layer + 1) * heads)),
    ),
  );
  const legend = element("div", { class: "legend", "aria-hidden": "true" });
  node.classList.add("head-grid");
  node.style.setProperty("--heads", heads);
  node.append(
    element("div", { class: "across" }, "Head"),
    element("div", { class: "down" }, "Layer"),
    grid,
    legend,
  );

  grid.addEventListener("click", (event) => {
    const index = cells.indexOf(event.target.closest("[data-cell]"));
    if (index >= 0) onChoose(index);
  });
  grid.addEventListener("keydown", (event) => {
    const index = cells.indexOf(event.target);
    const head = index % heads;
    const next = {
      ArrowLeft: head > 0 ? index - 1 : index,
      ArrowRight: head < heads - 1 ? index + 1 : index,
      ArrowUp: index >= heads ? index - heads : index,
      ArrowDown: index + heads < cells.length ? index + heads : index,
      Home: index - head,
      End: index - head + heads - 1,
    }[event.key];
    if (next === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    onChoose(next);
    cells[next].focus();
  });

  function paint(values, statistic, scale, significant = null) {
    const texts = values.map((value) => digitsOf(value, statistic, scale.signed));
    const longest = Math.max(4, ...texts.map((text) => text.length));
    node.style.setProperty("--characters", longest);
    cells.forEach((cell, index) => {
      const value = values[index];
      const colour = value === null ? [255, 255, 255] : scale.colourOf(value);
      const mark = cell.classList.toggle("significant", significant?.includes(index) ?? false);
      const text = textOf(value, statistic, scale.signed) + (mark ? ", significant" : "");
      const label = `Head ${cell.dataset.cell}: ${text}`;
      cell.style.background = `rgb(${colour})`;
      cell.style.color = inkOn(colour);
      cell.title = label;
      cell.setAttribute("aria-label", label);
      cell.replaceChildren(element("span", {}, texts[index]));
    });
    const ramp = element("span");
    ramp.style.background = `linear-gradient(90deg, ${scale.stops.map((stop) => `rgb(${stop})`)})`;
    const end = (value) => textOf(value, statistic, scale.signed);
    legend.replaceChildren(end(scale.low), ramp, end(scale.high));
  }

  function select(chosen) {
    cells.forEach((cell, index) => {
      cell.setAttribute("aria-selected", index === chosen);
      cell.tabIndex = index === (chosen ?? 0) ? 0 : -1;
    });
  }
  return { paint, select, cells };
}
