// Sorts and filters the table of cells, and unpacks a cell's details when they are asked for.
const cells = document.getElementById("cells"), rows = [...cells.tBodies[0].rows];
const filter = document.getElementById("filter"), detail = document.getElementById("detail");

filter.oninput = () => {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const text = [...row.cells].slice(0, -1).map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  document.getElementById("count").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
};
filter.oninput();

cells.tHead.onclick = (event) => {
  const heading = event.target.closest("th");
  if (!heading?.textContent) return;
  const direction = heading.ariaSort === "ascending" ? -1 : 1, collator = new Intl.Collator("en", { numeric: true });
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
  const valueOf = (row) => {
    const cell = row.cells[Math.min(heading.cellIndex, row.cells.length - 2)], value = cell.dataset.value;
    return value === undefined ? cell.textContent : value === "" ? null : Number(value);
  };
  // What was not measured comes last either way: it is no zero.
  const order = ([a], [b]) => a === null || b === null
    ? (a === null) - (b === null)
    : direction * (typeof a === "number" ? a - b : collator.compare(a, b));
  cells.tBodies[0].append(...rows.map((row) => [valueOf(row), row]).sort(order).map(([, row]) => row));
};

cells.tBodies[0].onclick = async (event) => {
  const packed = event.target.dataset.detail;
  if (!packed) return;
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  detail.lastElementChild.innerHTML = await new Response(stream).text();
  drawFlames(detail);
  detail.showModal();
  detail.scrollTop = 0;
};
