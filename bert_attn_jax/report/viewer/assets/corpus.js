"use strict";
// What the chosen head does across a corpus. corpus.py has already written out every number.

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
