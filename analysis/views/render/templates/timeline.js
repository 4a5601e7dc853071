// Selects a stretch of the timeline's columns, and gives its shares and its flame graphs.
class Timeline {
  // `flames` are by role, and have samples by column.
  constructor(section, flames) {
    Object.assign(this, JSON.parse(section.dataset.timeline), { flames, anchor: null, cursor: null });
    this.panels = section.querySelector(".panels");
    this.summary = section.querySelector(".stretch");
    this.selection = addElement(this.panels, "div", { class: "selection", hidden: "" });
    Object.assign(this.panels, { tabIndex: 0, role: "group", ariaLabel: "Timeline. Arrow keys select a stretch, and Shift extends it." });
    this.panels.onkeydown = (event) => this.press(event);
    this.followPointer();
  }

  // While the pointer is down only the box moves: a long capture's graphs take a moment to draw.
  followPointer() {
    const { panels } = this;
    let start = null;
    panels.onpointerdown = (event) => {
      if (event.button) return;
      panels.setPointerCapture(event.pointerId);
      start = this.columnAt(event);
      this.outline(start, start);
    };
    panels.onpointermove = (event) => start === null || this.outline(start, this.columnAt(event));
    panels.onpointerup = (event) => {
      if (start !== null) this.select(start, this.columnAt(event));
      start = null;
    };
    panels.onpointercancel = () => {
      start = null;
      this.outline(this.anchor, this.cursor);
    };
  }

  columnAt(event) {
    const { left, width } = this.panels.getBoundingClientRect(), x = 100 * (event.clientX - left) / width;
    return Math.max(this.columns.findLastIndex(({ edges }) => edges[0] <= x), 0);
  }

  press(event) {
    const last = this.columns.length - 1, { cursor } = this;
    const moves = { ArrowLeft: (cursor ?? last + 1) - 1, ArrowRight: (cursor ?? -1) + 1, Home: 0, End: last };
    if (event.key in moves) {
      const column = Math.min(Math.max(moves[event.key], 0), last);
      this.select(event.shiftKey ? this.anchor ?? column : column, column);
    } else if (event.key === "Escape" && cursor !== null) this.clear();
    else return;
    event.preventDefault();
  }

  outline(one, other) {
    this.selection.hidden = one === null;
    if (one === null) return;
    const left = this.columns[Math.min(one, other)].edges[0], right = this.columns[Math.max(one, other)].edges[1];
    Object.assign(this.selection.style, { left: `${left}%`, width: `${right - left}%` });
  }

  clear() { if (this.cursor !== null) this.select(null, null); }

  select(anchor, cursor) {
    Object.assign(this, { anchor, cursor });
    this.outline(anchor, cursor);
    this.summary.replaceChildren();
    const stretch = anchor === null ? null : this.stretch(Math.min(anchor, cursor), Math.max(anchor, cursor));
    if (stretch) this.describe(stretch);
    for (const flame of this.flames.values()) flame.showStretch(stretch);
  }

  stretch(first, last) {
    const [fromTrial, from] = this.columns[first].from, [toTrial, to] = this.columns[last].to;
    const start = this.hasTrials ? `Trial ${fromTrial}, second` : "Second";
    const end = fromTrial === toTrial ? "to" : `to trial ${toTrial}, second`;
    const second = (at) => fixed(at, 2).replace(/0$/, "");
    return { first, last, name: `${start} ${second(from)} ${end} ${second(to)}` };
  }

  describe(stretch) {
    const columns = this.columns.slice(stretch.first, stretch.last + 1), heading = addElement(this.summary, "p");
    addElement(heading, "b", {}, stretch.name);
    if (this.rateUnit && columns.every(({ mbps }) => mbps !== null)) {
      const mean = sum(columns.map(({ mbps, seconds }) => mbps * seconds)) / sum(columns.map(({ seconds }) => seconds));
      heading.append(`: a mean of ${number(mean)} ${this.rateUnit}`);
    }
    heading.append(". The flame graphs below show this stretch. ");
    addElement(heading, "button", { type: "button" }, "Show the whole run").onclick = () => {
      this.clear();
      this.panels.focus({ preventScroll: true });
    };
    this.tabulate(stretch);
  }

  tabulate(stretch) {
    const ends = [...this.flames].filter(([, flame]) => flame.data.hasShares)
      .map(([role, { tree }]) => ({ role, tree, part: new Tally(tree, null, stretch), all: new Tally(tree, null, null) }));
    if (!ends.length) return;
    const table = addElement(this.summary, "table"), headings = addElement(addElement(table, "thead"), "tr");
    const body = addElement(table, "tbody");
    const addCell = (row, tag, text, beside) => addElement(addElement(row, tag, { class: "number" }, `${text} `), "span", { class: "share error" }, beside);
    addElement(headings, "th", {}, "Category");
    for (const { role } of ends) addCell(headings, "th", role, "whole run");
    ends[0].tree.data.categories.forEach(([name, colour], category) => {
      if (!ends.some(({ all }) => all.byCategory[category])) return;
      const row = addElement(body, "tr"), label = addElement(row, "th");
      addElement(label, "i", { class: "swatch", style: `background:${colour}` });
      label.append(name);
      for (const { tree, part, all } of ends) {
        const hits = part.byCategory[category], known = part.samples >= tree.data.fewestSamples;
        const text = known ? `${part.share(hits)} ±${fixed(100 * samplingError(hits, part.samples), 1)}` : "unknown";
        addCell(row, "td", text, all.share(all.byCategory[category]));
      }
    });
    const counts = addElement(body, "tr");
    addElement(counts, "th", {}, "samples");
    for (const { part, all } of ends) addCell(counts, "td", whole(part.samples), whole(all.samples));
  }
}
