// A table of functions: its filter, its first rows, the rest on demand, and each row's way to the
// flame graph. `categories` gives the category of each function that the graph has.
function startFunctions(section, categories, showFunction) {
  const FIRST_ROWS = 15, table = section.querySelector("table"), { rows } = table.tBodies[0];
  const more = section.querySelector(".more");
  const traits = {
    "Program or library": (row) => row.dataset.file,
    Category: (row) => categories.get(row.dataset.function),
  };
  const filter = addElement(section, "select", { "aria-label": "Which functions to list", autocomplete: "off" });
  const tests = [() => true];  // one for each option
  addElement(filter, "option", {}, "All functions");
  for (const [label, traitOf] of Object.entries(traits)) {
    const values = [...new Set([...rows].map(traitOf))].filter(Boolean).sort();
    const group = values.length && addElement(filter, "optgroup", { label });
    for (const value of values) {
      addElement(group, "option", {}, label === "Category" ? `Category ${value}` : `In ${value}`);
      tests.push((row) => traitOf(row) === value);
    }
  }
  table.before(filter);
  let all = false;
  const limit = () => {
    const wanted = [...rows].filter(tests[filter.selectedIndex]);
    const shown = new Set(all ? wanted : wanted.slice(0, FIRST_ROWS));
    for (const row of rows) row.hidden = !shown.has(row);
    more.hidden = wanted.length <= FIRST_ROWS;
    more.textContent = all ? `Show the first ${FIRST_ROWS}` : `Show all ${wanted.length}`;
  };
  filter.onchange = limit;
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
