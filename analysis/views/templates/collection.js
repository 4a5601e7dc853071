// Sorts and filters the table of cells, and unpacks a cell's details when they are asked for.
const cells = document.getElementById("cells"), rows = [...cells.tBodies[0].rows];
const filter = document.getElementById("filter"), detail = document.getElementById("detail");

// The file has a line for each row, in the rows' first order. No field holds a carriage return.
const csv = document.getElementById("csv"), CSV_START = "data:text/csv;charset=utf-8,";
const [csvHeadings, ...csvLines] = csv.getAttribute("href").slice(CSV_START.length).split(/(?<=%0D%0A)/);
const csvLineOf = new Map(rows.map((row, place) => [row, csvLines[place]]));

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const text = [...row.cells].slice(0, -1).map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  const shown = [...cells.tBodies[0].rows].filter((row) => !row.hidden);
  document.getElementById("count").textContent = `${shown.length} of ${rows.length}`;
  csv.href = CSV_START + csvHeadings + shown.map((row) => csvLineOf.get(row)).join("");
  csv.textContent = shown.length === rows.length ? "CSV of all cells" : `CSV of the ${counted(shown.length, "cell")} shown`;
}

// The address says which details are open, so that Back closes them and a link opens them.
let shownFor = null;
async function followAddress() {
  shownFor = null;
  const { hash } = location, packed = rows[/^#cell-(\d+)$/.exec(hash)?.[1] - 1]?.querySelector("[data-detail]");
  if (!packed) return detail.close();
  const bytes = Uint8Array.from(atob(packed.dataset.detail), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const page = await new Response(stream).text();
  if (location.hash !== hash) return;
  detail.lastElementChild.innerHTML = page;
  detail.showModal();
  shownFor = hash;
  startParts(detail);
  detail.scrollTop = 0;
}

cells.tBodies[0].onclick = (event) => {
  if (!event.target.dataset.detail) return;
  history.pushState("opened here", "", `#cell-${rows.indexOf(event.target.closest("tr")) + 1}`);
  followAddress();
};

// The event comes late, when the address may have moved on. Only the reader's own closing goes back.
detail.onclose = () => {
  if (detail.open || shownFor !== location.hash) return;
  shownFor = null;
  if (history.state) history.back();
  else history.replaceState(null, "", location.pathname);
};

makeSortable(cells, applyFilter);
filter.oninput = applyFilter;
addEventListener("popstate", followAddress);
// A browser puts the filter's text back after the scripts have run, and sends no input event.
addEventListener("pageshow", () => setTimeout(applyFilter));
applyFilter();
followAddress();
