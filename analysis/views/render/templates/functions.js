// A table of functions: its first rows, the rest on demand, and each row's way to the flame graph.
function startFunctions(section, showFunction) {
  const FIRST_ROWS = 15, table = section.querySelector("table"), { rows } = table.tBodies[0];
  const more = section.querySelector(".more");
  let all = false;
  const limit = () => {
    [...rows].forEach((row, place) => { row.hidden = !all && place >= FIRST_ROWS; });
    more.hidden = rows.length <= FIRST_ROWS;
    more.textContent = all ? `Show the first ${FIRST_ROWS}` : `Show all ${rows.length}`;
  };
  more.onclick = () => {
    all = !all;
    limit();
    if (!all) more.scrollIntoView({ block: "nearest" });
  };
  table.tBodies[0].onclick = (event) => {
    const button = event.target.closest("[data-frame]");
    if (button) showFunction(button.dataset.frame);
  };
  makeSortable(table, limit);
  limit();
}
