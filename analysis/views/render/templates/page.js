// Starts the graphs, tables and timeline of a page, or of a matrix cell's details, and joins them.
function startParts(root) {
  const flames = new Map();
  for (const holder of root.querySelectorAll(".flame")) {
    flames.set(holder.dataset.name, new Flame(holder, JSON.parse(holder.dataset.flame)));
  }
  const chart = root.querySelector("[data-timeline]");
  const timeline = chart && new Timeline(chart, new Map([...flames].filter(([, flame]) => flame.data.columns.length)));
  for (const section of root.querySelectorAll(".functions")) {
    startFunctions(section, (frame) => {
      timeline?.clear();
      flames.get(section.dataset.name).showFunction(frame);
    });
  }
}
startParts(document);
