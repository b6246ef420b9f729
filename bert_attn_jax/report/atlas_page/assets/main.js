"use strict";
// Ties the controls, the map and the list of sentences together.

const byId = (id) => document.getElementById(id);
// `filter` is a legend entry or a region: {name, members}.
const state = { word: null, colourChosen: false, filter: null, chosen: null, listed: [], items: [] };

const plot = new Plot({
  hover: (index) => showTip(index ?? state.chosen),
  choose: (index) => chooseSentence(index),
  chooseLabel: (label) => toggleFilter(regionFilter(label)),
});

const regionFilter = (label) => ({ name: `with “${label.text}”`, members: label.occurrences });

/** Rings a point and shows its sentence beside it, on the side with more room. */
function showTip(index) {
  const tip = byId("tip");
  plot.ring(index);
  tip.hidden = index === null;
  if (index === null) return;
  const occurrence = state.word.occurrences[index];
  tip.replaceChildren(excerptOf(occurrence), element("small", {}, tagsOf(occurrence)));
  const [[x, y], [width, height]] = [plot.places[index], plot.size];
  const within = (place, limit) => `${Math.max(0, Math.min(limit, place))}px`;
  tip.style.left = within(x - tip.offsetWidth / 2, width - tip.offsetWidth);
  tip.style.top = within(y > height / 2 ? y - 16 - tip.offsetHeight : y + 16, height - 30);
}

function chooseSentence(index) {
  const list = byId("sentences");
  state.items[state.chosen]?.setAttribute("aria-selected", false);
  state.chosen = index;
  list.removeAttribute("aria-activedescendant");
  if (index !== null) {
    const item = state.items[index];
    item.setAttribute("aria-selected", true);
    list.setAttribute("aria-activedescendant", item.id);
    // Not scrollIntoView, which on a phone would scroll the map away.
    const lowest = item.offsetTop + item.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), item.offsetTop);
    plot.reveal(index);
  }
  showTip(index);
}

function filterButton(filter, ...content) {
  const count = element("small", {}, filter.members.length.toLocaleString("en"));
  const pressed = filter.name === state.filter?.name;
  const attributes = { "data-filter": filter.name, "aria-pressed": pressed };
  const button = element("button", attributes, ...content, count);
  button.addEventListener("click", () => toggleFilter(filter));
  return button;
}

function toggleFilter(filter) {
  state.filter = filter?.name === state.filter?.name ? null : filter;
  showMatches();
}

function showMatches() {
  const { occurrences } = state.word;
  const query = byId("search").value.trim();
  const members = state.filter && new Set(state.filter.members);
  state.listed = searchSentences(occurrences, query).filter((i) => !members || members.has(i));
  const kept = new Set(state.listed);
  const narrowed = Boolean(query || members);
  plot.keep(narrowed ? kept : null);
  state.items.forEach((item, index) => { item.hidden = !kept.has(index); });
  for (const button of document.querySelectorAll("[data-filter]")) {
    button.setAttribute("aria-pressed", button.dataset.filter === state.filter?.name);
  }
  const [some, all] = [kept.size, occurrences.length].map((count) => count.toLocaleString("en"));
  byId("count").textContent = `${narrowed ? `${some} of ` : ""}${all} sentences`
    + (state.filter ? `, ${state.filter.name}` : "");
  byId("clear").hidden = !narrowed;
  if (!kept.has(state.chosen)) chooseSentence(null);
}

function showColours() {
  const groups = groupsOf(state.word.occurrences, byId("colour").value);
  plot.colour(groups);
  for (const { members, style } of groups) {
    for (const index of members) state.items[index].firstChild.replaceWith(markerIcon(style));
  }
  state.filter = null;
  byId("legend").replaceChildren(...groups.filter((group) => group.name).map((group) =>
    filterButton(group, markerIcon(group.style), element("bdi", {}, group.name))));
  const rare = groups.flatMap((group) => group.within ?? []);
  byId("rarer").hidden = !rare.length;
  byId("rarer").lastChild.replaceChildren(...rare.map((one) => filterButton(one, element("bdi", {}, one.name))));
  showMatches();
}

function showLayer() {
  const slider = byId("layer");
  const [number, layer] = [atlas.layers[slider.value], state.word.layers[slider.value]];
  const name = number === 0 ? "0 (embeddings)" : `${number}`;
  byId("layer-name").textContent = name;
  slider.setAttribute("aria-valuetext", name);
  byId("regions").lastChild.replaceChildren(...layer.labels.map((label) =>
    filterButton(regionFilter(label), element("bdi", {}, label.text))));
  if (!layer.labels.length) byId("regions").lastChild.append("No word's sentences lie together here.");
  plot.show(layer, byId("show-labels").checked, state.chosen);
  showTip(state.chosen);
}

function showWord() {
  const word = atlas.words[byId("word").value];
  const { occurrences } = word;
  Object.assign(state, { word, chosen: null });
  byId("word-name").textContent = word.word;
  const [kept, found] = [occurrences.length, word.found].map((count) => count.toLocaleString("en"));
  byId("sample").textContent =
    kept === found ? `all ${found} occurrences` : `a sample of ${kept} from ${found} occurrences`;

  const colour = byId("colour");
  for (const option of colour.options) {
    option.disabled = option.value !== "none" && !occurrences.some((one) => one[option.value]);
  }
  if (!state.colourChosen || colour.selectedOptions[0].disabled) {
    colour.value = [...colour.options].find((option) => !option.disabled).value;
  }
  colour.parentNode.hidden = colour.options[0].disabled && colour.options[1].disabled;

  byId("sentences").replaceChildren();
  state.items = occurrences.map((occurrence, index) => {
    const attributes = { id: `sentence-${index}`, role: "option", "aria-selected": false };
    const item = element("li", attributes, element("i"), sentenceOf(occurrence));
    item.addEventListener("click", () => chooseSentence(index));
    item.addEventListener("pointerenter", () => plot.ring(index));
    return byId("sentences").appendChild(item);
  });
  plot.reset(occurrences.length);
  showLayer();
  showColours();
}

byId("word").addEventListener("change", showWord);
byId("layer").addEventListener("input", showLayer);
byId("show-labels").addEventListener("change", showLayer);
byId("search").addEventListener("input", showMatches);
byId("colour").addEventListener("change", () => {
  state.colourChosen = true;
  showColours();
});
byId("clear").addEventListener("click", () => {
  byId("search").value = "";
  toggleFilter(null);
  byId("sentences").focus({ preventScroll: true });
});
byId("sentences").addEventListener("pointerleave", () => plot.ring(state.chosen));
byId("sentences").addEventListener("keydown", (event) => {
  if (event.key === "Escape") chooseSentence(null);
  const { listed } = state;
  const at = listed.indexOf(state.chosen);
  const next = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: listed.length - 1 }[event.key];
  if (next === undefined || !listed.length) return;
  event.preventDefault();
  chooseSentence(listed[Math.max(0, Math.min(listed.length - 1, next))]);
});
for (const button of document.querySelectorAll("[data-zoom]")) {
  button.addEventListener("click", () => {
    plot.zoomBy(Number(button.dataset.zoom), plot.places[state.chosen]);
    showTip(state.chosen);
  });
}
showWord();
new ResizeObserver(() => {
  plot.draw(false);
  showTip(state.chosen);
}).observe(byId("stage"));
