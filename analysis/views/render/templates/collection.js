// Sorts and filters the tables of cells, and unpacks a cell's details when they are asked for.
const tables = [...document.querySelectorAll("table.cells")];
const filter = document.getElementById("filter"), detail = document.getElementById("detail");
const currentRows = () => tables.flatMap((table) => [...table.tBodies[0].rows]);
let rows = currentRows();

// A text that is not in the page is in a script, which adds it to `parts`.
const scripts = new Map();
async function loadPart(address) {
  address = moved[address] ?? address;
  const [file] = address.split("#");
  if (!(address in parts) && !scripts.has(file)) {
    scripts.set(file, new Promise((done) => {
      document.head.append(Object.assign(document.createElement("script"), { src: file, onload: done, onerror: done }));
    }));
  }
  await scripts.get(file);
  if (!(address in parts)) Object.assign(document.getElementById("missing"), { hidden: false }).scrollIntoView();
  return parts[address];
}

// The file has a line for each row, in the rows' first order. No field holds a carriage return.
const csv = document.getElementById("csv"), CSV_START = "data:text/csv;charset=utf-8,";
const wholeCsv = csv.getAttribute("href");
let csvLines = csv.dataset.part ? null : decodeURIComponent(wholeCsv.slice(CSV_START.length)).split(/(?<=\r\n)/);

function offerCsv(shown) {
  const isWhole = shown.length === rows.length && shown.every((row, place) => row === rows[place]);
  if (csv.href.startsWith("blob:")) URL.revokeObjectURL(csv.href);
  csv.href = wholeCsv;
  csv.textContent = "CSV of all scenarios";
  if (isWhole) return;
  if (!csvLines) {
    loadPart(csv.dataset.part).then((text) => {
      if (!text || csvLines) return;
      csvLines = text.split(/(?<=\r\n)/);
      applyFilter();
    });
    return;
  }
  const lineOf = new Map(rows.map((row, place) => [row, csvLines[place + 1]]));
  csv.href = URL.createObjectURL(new Blob([csvLines[0], ...shown.map((row) => lineOf.get(row))], { type: "text/csv" }));
  if (shown.length < rows.length) csv.textContent = `CSV of the ${counted(shown.length, "scenario")} shown`;
}

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const text = [...row.cells].slice(0, -1).map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  const shown = currentRows().filter((row) => !row.hidden);
  document.getElementById("count").textContent = `${shown.length} of ${rows.length}`;
  offerCsv(shown);
}

// The address says which details are open, so that Back closes them and a link opens them.
let shownFor = null;
async function followAddress() {
  shownFor = null;
  const { hash } = location, number = /^#cell-(\d+)$/.exec(hash)?.[1];
  const address = number && document.querySelector(`[data-cell="${number}"] [data-detail]`)?.dataset.detail;
  if (!address) return detail.close();
  const packed = await loadPart(address);
  if (!packed) return;
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const page = await new Response(stream).text();
  if (location.hash !== hash) return;
  detail.lastElementChild.innerHTML = page;
  detail.showModal();
  shownFor = hash;
  startParts(detail);
  detail.scrollTop = 0;
}

function openDetails(event) {
  if (!event.target.dataset.detail) return;
  history.pushState("opened here", "", `#cell-${event.target.closest("tr").dataset.cell}`);
  followAddress();
}

// The event comes late, when the address may have moved on. Only the reader's own closing goes back.
detail.onclose = () => {
  if (detail.open || shownFor !== location.hash) return;
  shownFor = null;
  if (history.state) history.back();
  else history.replaceState(null, "", location.pathname);
};

async function start() {
  for (const table of tables) {
    table.tBodies[0].onclick = openDetails;
    for (const address of table.dataset.further.split(" ").filter(Boolean)) {
      table.tBodies[0].insertAdjacentHTML("beforeend", (await loadPart(address)) ?? "");
    }
  }
  rows = currentRows();
  for (const table of tables) makeSortable(table, applyFilter);
  filter.oninput = applyFilter;
  addEventListener("popstate", followAddress);
  // A browser puts the filter's text back after the scripts have run, and sends no input event.
  addEventListener("pageshow", () => setTimeout(applyFilter));
  applyFilter();
  followAddress();
}
start();
