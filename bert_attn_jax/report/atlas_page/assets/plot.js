"use strict";
// The map itself: points, region labels that never cover each other, zoom and pan.

const PADDING = 18;
const REACH = 16;
const MOST_ZOOM = 16;

class Plot {
  /** `hover` and `choose` get an occurrence's index or null; `chooseLabel` gets a label. */
  constructor({ hover, choose, chooseLabel }) {
    this.svg = document.getElementById("plot");
    this.chooseLabel = chooseLabel;
    this.ringed = null;
    const place = (event) => {
      const box = this.svg.getBoundingClientRect();
      return [event.clientX - box.left, event.clientY - box.top];
    };
    let pressedAt = null;
    let dragged = false;
    this.svg.addEventListener("pointerdown", (event) => {
      [pressedAt, dragged] = [place(event), false];
    });
    this.svg.addEventListener("pointermove", (event) => {
      const here = place(event);
      const moved = pressedAt && Math.hypot(here[0] - pressedAt[0], here[1] - pressedAt[1]) > 4;
      if (event.buttons && this.zoom > 1 && pressedAt && (dragged || moved)) {
        this.lookAt(this.zoom, this.dataAt(pressedAt), here);
        [pressedAt, dragged] = [here, true];
      } else if (event.pointerType !== "touch") hover(this.nearest(here));
    });
    this.svg.addEventListener("pointerleave", () => hover(null));
    this.svg.addEventListener("click", (event) => {
      if (!dragged && !event.target.closest("text")) choose(this.nearest(place(event)));
    });
    this.svg.addEventListener("dblclick", (event) => this.zoomBy(2, place(event)));
    this.svg.addEventListener("wheel", (event) => {
      // A plain wheel scrolls the page. A pinch arrives with the control key.
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.zoomBy(Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 100), place(event));
    }, { passive: false });
  }

  /** Starts afresh with this many points. */
  reset(count) {
    this.marks = Array.from({ length: count }, () => svgElement("path"));
    const group = document.getElementById("points");
    group.replaceChildren();
    for (const mark of this.marks) group.append(mark);
    Object.assign(this, { zoom: 1, centre: [0, 0], kept: null, ringed: null });
  }

  colour(groups) {
    for (const { members, style } of groups) {
      for (const index of members) {
        filled(this.marks[index], { stroke: "#fff", ...style }, []);
      }
    }
  }

  /** Fades the points that are not in `kept`, a set of indices; null fades none. */
  keep(kept) {
    this.kept = kept;
    this.marks.forEach((mark, index) => mark.classList.toggle("faded", !!kept && !kept.has(index)));
  }

  /** While zoomed, the view follows the chosen point, or else the one nearest to its middle. */
  show(layer, withLabels, chosen) {
    const follows = this.zoom > 1 && layer !== this.layer;
    Object.assign(this, { layer, withLabels });
    if (!follows) return this.draw(true);
    const middle = this.size.map((side) => side / 2);
    const index = chosen ?? this.nearest(middle, Infinity);
    if (index === null) this.draw(true);
    else this.lookAt(this.zoom, layer.points[index], middle);
  }

  draw(animated) {
    const { width, height } = this.svg.getBoundingClientRect();
    this.size = [width, height];
    this.svg.classList.toggle("animated", animated);
    this.svg.classList.toggle("zoomed", this.zoom > 1);
    this.places = this.layer.points.map((point) => this.pixelAt(point));
    const scale = this.marks.length < 150 ? 1.35 : 1;
    this.places.forEach(([x, y], index) => {
      this.marks[index].style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    });
    this.drawLabels();
    this.ring(this.ringed);
  }

  /** Labels come best first. One that would touch an earlier one waits for a closer zoom. */
  drawLabels() {
    const group = document.getElementById("labels");
    const labels = this.withLabels ? this.layer.labels : [];
    const texts = labels.map((label) => svgElement("text", {}, label.text));
    group.replaceChildren(...texts);
    const widths = texts.map((text) => text.getComputedTextLength());
    const taken = [];
    labels.forEach((label, index) => {
      const [wantedX, y] = this.pixelAt([label.x, label.y]);
      const half = widths[index] / 2 + 4;
      const x = Math.max(half, Math.min(this.size[0] - half, wantedX));
      const inside = wantedX >= 0 && wantedX <= this.size[0] && y > 8 && y < this.size[1] - 8;
      const touches = (other) => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < 20;
      if (!inside || taken.some(touches)) return texts[index].remove();
      taken.push({ x, y, half });
      filled(texts[index], { x, y }, []).addEventListener("click", () => this.chooseLabel(label));
    });
  }

  ring(index) {
    this.ringed = index;
    const ring = document.getElementById("ring");
    ring.toggleAttribute("hidden", index === null);
    if (index !== null) filled(ring, { cx: this.places[index][0], cy: this.places[index][1] }, []);
  }

  unit(zoom = this.zoom) {
    return zoom * (Math.min(...this.size) / 2 - PADDING);
  }

  pixelAt([x, y]) {
    const [unit, [width, height]] = [this.unit(), this.size];
    return [width / 2 + (x - this.centre[0]) * unit, height / 2 - (y - this.centre[1]) * unit];
  }

  dataAt([x, y]) {
    const [unit, [width, height]] = [this.unit(), this.size];
    return [this.centre[0] + (x - width / 2) / unit, this.centre[1] - (y - height / 2) / unit];
  }

  /** Puts a point of the data at a pixel, as far as the map's edges allow. */
  lookAt(zoom, point, [x, y]) {
    const [unit, [width, height]] = [this.unit(zoom), this.size];
    const limited = (value) => Math.max(1 / zoom - 1, Math.min(1 - 1 / zoom, value));
    this.zoom = zoom;
    this.centre = [point[0] - (x - width / 2) / unit, point[1] + (y - height / 2) / unit].map(limited);
    this.draw(false);
  }

  zoomBy(factor, pixel = this.size.map((side) => side / 2)) {
    this.lookAt(Math.max(1, Math.min(MOST_ZOOM, this.zoom * factor)), this.dataAt(pixel), pixel);
  }

  /** Pans to a point that the zoom has left outside. */
  reveal(index) {
    if (this.places[index].every((place, axis) => place >= 0 && place <= this.size[axis])) return;
    this.lookAt(this.zoom, this.layer.points[index], this.size.map((side) => side / 2));
  }

  nearest([x, y], reach = REACH) {
    let [best, least] = [null, reach];
    this.places.forEach((place, index) => {
      const distance = Math.hypot(place[0] - x, place[1] - y);
      if (distance < least && (!this.kept || this.kept.has(index))) [best, least] = [index, distance];
    });
    return best;
  }
}
