// Where the browser refuses the clipboard, the lines are selected instead.
function addCopyButton(lines) {
  const button = addElement(lines.parentNode, "button", { type: "button", class: "copy" }, "Copy");
  lines.after(button);
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(`${lines.textContent}\n`);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(lines);
      button.textContent = "Selected; now copy it";
    }
  };
  button.onblur = () => { button.textContent = "Copy"; };
}

// Starts the graphs, tables and timeline of a page, or of a matrix cell's details, and joins them.
function startParts(root) {
  const flames = new Map();
  for (const holder of root.querySelectorAll(".flame")) {
    flames.set(holder.dataset.name, new Flame(holder, JSON.parse(holder.dataset.flame)));
  }
  const chart = root.querySelector("[data-timeline]");
  const timeline = chart && new Timeline(chart, new Map([...flames].filter(([, flame]) => flame.data.columns.length)));
  for (const section of root.querySelectorAll(".functions")) {
    const flame = flames.get(section.dataset.name);
    startFunctions(section, flame?.categoryOfFrames() ?? new Map(), (frame) => {
      timeline?.clear();
      flame.showFunction(frame);
    });
  }
  root.querySelectorAll("pre:not(.removed)").forEach(addCopyButton);
}
startParts(document);
