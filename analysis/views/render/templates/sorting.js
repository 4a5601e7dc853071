// Sorts a table by the heading that is clicked. A cell's data-value is its figure; empty is unknown.
function makeSortable(table, sorted = () => {}) {
  const body = table.tBodies[0], collator = new Intl.Collator("en", { numeric: true });
  table.tHead.onclick = (event) => {
    const heading = event.target.closest("th");
    if (!heading?.querySelector("button")) return;
    const first = heading.dataset.first ?? "ascending";
    const reversed = first === "ascending" ? "descending" : "ascending";
    const order = heading.ariaSort === first ? reversed : first, sign = order === "ascending" ? 1 : -1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.ariaSort = order;
    const valueOf = (row) => {
      let column = 0;
      const cell = [...row.cells].find((each) => (column += each.colSpan) > heading.cellIndex);
      const { value } = cell.dataset;
      return value === undefined ? cell.textContent : value === "" ? null : Number(value);
    };
    // What was not measured comes last either way: it is no zero.
    const compare = ([a], [b]) => a === null || b === null
      ? (a === null) - (b === null)
      : sign * (typeof a === "number" ? a - b : collator.compare(a, b));
    body.append(...[...body.rows].map((row) => [valueOf(row), row]).sort(compare).map(([, row]) => row));
    sorted();
  };
}
