"use strict";
// What the chosen head does across a corpus. corpus.py has already written out every number.

/** Says what the head was chosen for. The menu starts over once the head is another. */
function showWhyBest(head) {
  const menu = document.getElementById("best-head");
  if (!menu) return;
  if (menu.value !== String(head)) menu.selectedIndex = 0;
  const line = document.getElementById("why-best");
  line.textContent = menu.selectedOptions[0].dataset.why ?? "";
  line.hidden = !line.textContent;
}

function showProfile(head, choose) {
  if (!viewer.profiles) return;
  const name = headName(head);
  const { tables, nearest } = viewer.profiles[name];
  const names = viewer.packed.map((_, index) => headName(index));
  const row = (cells, tag) => element("tr", {}, cells.map((text) => element(tag, {}, text)));
  const link = ([other, divergence]) => {
    const disabled = names.includes(other) ? null : "";
    const button = element("button", { disabled }, `${other} `, element("small", {}, divergence));
    button.addEventListener("click", () => choose(names.indexOf(other)));
    return button;
  };
  document.getElementById("profile-name").textContent = name;
  document.getElementById("profile").replaceChildren(
    ...tables.map(([header, ...rows]) =>
      element("table", {}, row(header, "th"), rows.map((cells) => row(cells, "td")))),
    ...(nearest.length
      ? [element("div", { class: "nearest" },
        element("b", {}, "Nearest heads, by Jensen-Shannon divergence"), nearest.map(link))]
      : []),
  );
}
