"use strict";
// A picture in a scrolling frame, whose tokens are chosen by pointer or by arrow keys.

const NO_FOCUS = { from: null, to: null };
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

class Panel {
  /** `preview` and `choose` get a focus, {from, to}; `move` gets an arrow key's two steps. */
  constructor(id, { preview, choose, move }) {
    this.root = document.getElementById(id);
    this.frame = this.root.querySelector(".frame");
    this.frame.addEventListener("pointermove", (event) => {
      if (event.pointerType !== "touch") preview(this.under(event));
    });
    this.frame.addEventListener("pointerleave", () => preview(null));
    this.frame.addEventListener("click", (event) => choose(this.under(event) ?? NO_FOCUS));
    this.frame.addEventListener("scroll", () => this.pinAxes());
    this.frame.addEventListener("keydown", (event) => {
      if (event.key === "Escape") choose(NO_FOCUS);
      if (!(event.key in ARROWS)) return;
      event.preventDefault();
      move(...ARROWS[event.key].map((step) => step * (event.shiftKey ? 10 : 1)));
    });
  }

  show(picture) {
    const { scrollLeft, scrollTop } = this.frame;
    this.picture = picture;
    this.svg = svgOf(picture);
    this.frame.replaceChildren(this.svg);
    this.frame.scrollTo(scrollLeft, scrollTop);
    this.root.querySelector(".omitted").textContent = picture.note;
    this.pinAxes();
  }

  showFocus({ from, to }) {
    this.svg.querySelector(".focus").replaceChildren(svgShapes(this.picture.focus(from, to)));
    this.svg.classList.toggle("focused", from !== null || to !== null);
  }

  under(event) {
    if (!this.picture) return null;
    const box = this.svg.getBoundingClientRect();
    const scale = this.picture.width / box.width;
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    // Over a pinned axis, the label is meant, not the cell that has scrolled under it.
    const margin = this.picture.margin ?? -Infinity;
    return this.picture.hit(
      x - this.frame.scrollLeft < margin ? 0 : x * scale,
      y - this.frame.scrollTop < margin ? 0 : y * scale,
    );
  }

  pinAxes() {
    const { scrollLeft: x, scrollTop: y } = this.frame;
    for (const [name, shift] of [["rows", [x, 0]], ["columns", [0, y]], ["corner", [x, y]]]) {
      this.svg?.querySelector(`.${name}`)?.setAttribute("transform", `translate(${shift})`);
    }
  }

  /** Scrolls just enough to bring a token or a cell into the frame, and that part of it into the window. */
  reveal({ from, to }, movesWindow = false) {
    if (this.root.hidden || (from === null && to === null)) return;
    const scale = this.svg.getBoundingClientRect().width / this.picture.width;
    const { x, y } = this.picture.place(from, to);
    const before = (this.picture.margin ?? 0) + 30;
    const within = (scroll, place, start, end) =>
      Math.min(Math.max(scroll, place * scale - end + 30), place * scale - start);
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.frame;
    const top = this.frame.getBoundingClientRect().top;
    // The readout stays at the window's top, and covers what is under it.
    const [highest, lowest] = [document.getElementById("readout").offsetHeight + 15, innerHeight - 15];
    const seen = [Math.max(before, highest - top), Math.min(clientHeight, lowest - top)];
    const [start, end] = movesWindow && seen[1] - seen[0] > 60 ? seen : [before, clientHeight];
    this.frame.scrollTo(within(scrollLeft, x, before, clientWidth), within(scrollTop, y, start, end));
    const place = top + y * scale - this.frame.scrollTop;
    if (movesWindow) scrollBy(0, place - Math.max(highest, Math.min(lowest, place)));
  }
}
