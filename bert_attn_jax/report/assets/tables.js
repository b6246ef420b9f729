"use strict";

/** A click on a column's title sorts by it: numbers from the largest, words from the first. */
function makeSortable(table) {
  const titles = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];
  const rows = [...body.rows];
  if (rows.length < 2) return;
  // Numeric collation puts head 8-2 before 8-10.
  const collator = new Intl.Collator("en", { numeric: true });

  function keyOf(cell) {
    if ("sort" in cell.dataset) return Number(cell.dataset.sort);
    return cell.textContent.trim() === "–" ? null : cell.textContent;
  }

  function sortBy(column) {
    const title = titles[column];
    const keyed = rows.map((row) => ({ row, key: keyOf(row.cells[column]) }));
    const before = title.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : title.classList.contains("number");
    keyed.sort(({ key: a }, { key: b }) => {
      if (a === null || b === null) return (a === null) - (b === null);
      const order = typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b);
      return descending ? -order : order;
    });
    for (const other of titles) other.removeAttribute("aria-sort");
    title.setAttribute("aria-sort", descending ? "descending" : "ascending");
    body.append(...keyed.map(({ row }) => row));
  }

  titles.forEach((title, column) => {
    const button = element("button", { type: "button" }, ...title.childNodes);
    button.addEventListener("click", () => sortBy(column));
    title.append(button);
  });
}

document.querySelectorAll("table.sortable").forEach(makeSortable);
