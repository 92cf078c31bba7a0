"use strict";

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const numeric = heading.classList.contains("n");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric;
  const keyed = [...body.rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent;
    return { row, key: numeric ? parseFloat(text.replace(/[^\d.e-]/g, "")) || 0 : text };
  });
  const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  keyed.sort((a, b) => compare(a.key, b.key) * (descending ? -1 : 1));
  body.replaceChildren(...keyed.map(({ row }) => row));
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

for (const heading of document.querySelectorAll("[data-sort] thead th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(heading));
  heading.append(button);
}

for (const frame of document.querySelectorAll("[data-filter]")) {
  const input = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter" });
  const found = document.createElement("output");
  input.setAttribute("aria-label", `Filter: ${frame.getAttribute("aria-label")}`);
  input.addEventListener("input", () => {
    const rows = [...frame.querySelector("tbody").rows];
    const wanted = input.value.toLowerCase();
    for (const row of rows) row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    found.textContent = wanted ? `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows` : "";
  });
  frame.before(input, found);
}
