"use strict";
// Every head as a small heat map, in a grid of layers by heads.

class HeadGrid {
  constructor(choose) {
    const width = viewer.heads.length;
    this.root = document.getElementById("grid");
    this.root.style.setProperty("--heads", width);
    this.root.style.setProperty("--layers", viewer.layers.length);
    this.buttons = viewer.packed.map((_, head) => {
      const name = headName(head);
      const attributes = { "data-head": name, title: `Head ${name}`, "aria-label": `Head ${name}` };
      const button = element("button", attributes, element("canvas", { width: 1, height: 1 }));
      button.addEventListener("click", () => choose(head));
      button.addEventListener("keydown", (event) => {
        if (!(event.key in ARROWS)) return;
        event.preventDefault();
        const [down, across] = ARROWS[event.key];
        const column = (head % width) + across;
        const next = column >= 0 && column < width && this.buttons[head + down * width + across];
        if (next) {
          next.focus();
          next.click();
        }
      });
      return button;
    });
    const number = (value) => element("span", { "aria-hidden": "true" }, `${value}`);
    this.root.append(number(""), ...viewer.heads.map(number));
    viewer.layers.forEach((layer, row) => {
      this.root.append(number(layer), ...this.buttons.slice(row * width, (row + 1) * width));
    });
    this.images = new Map();
  }

  /** The grid is one stop for the Tab key; arrows move within it. */
  mark(head) {
    this.buttons.forEach((button, index) => {
      button.setAttribute("aria-pressed", index === head);
      button.tabIndex = index === head ? 0 : -1;
    });
  }

  /** Paints head after head, so the page answers meanwhile. A later call takes over. */
  async paint({ level, weighting, special }) {
    const pixels = Math.floor(this.buttons[0].clientWidth * devicePixelRatio) || 32;
    const key = [level, weighting, special, pixels].join();
    if (key === this.key) return;
    this.key = key;
    this.root.setAttribute("aria-busy", true);
    const canvases = this.buttons.map((button) => button.firstChild);
    for (const canvas of canvases) canvas.classList.add("stale");
    if (!this.images.has(key)) this.images.set(key, []);
    const images = this.images.get(key);
    const width = viewer.heads.length;
    for (let first = 0; first < canvases.length; first += width) {
      await Promise.all(canvases.slice(first, first + width).map(async (canvas, column) => {
        const head = first + column;
        if (!images[head]) {
          const map = await loadMap(head, { level, weighting, special });
          const side = Math.min(map.n, pixels);
          images[head] = cellImage({ values: pooled(map, side), side, top: map.top });
        }
        if (key !== this.key) return;
        canvas.width = canvas.height = images[head].width;
        canvas.getContext("2d").putImageData(images[head], 0, 0);
        canvas.classList.remove("stale");
      }));
      if (key !== this.key) return;
    }
    this.root.setAttribute("aria-busy", false);
  }
}
