// The boxes of a flame graph, drawn to the width of their holder and worked by pointer or keyboard.
class FlamePicture {
  static LETTER = 6.65;
  static NARROWEST = 0.4;

  // `owner` gives each node's weight, colour, look and description, and hears of zooms and visits.
  constructor(holder, tree, owner) {
    Object.assign(this, { holder, tree, owner, zoomed: 0, current: 0 });
    this.svg = addShape(holder, "svg", { class: "frames", role: "group", "aria-label": "Frames. Arrow keys move, Enter zooms, Escape resets." });
    const nodeOf = (event) => event.target.closest(".frame")?.node;
    const onFrame = (act) => (event) => nodeOf(event) === undefined || act(nodeOf(event), event);
    this.svg.addEventListener("click", onFrame((node) => this.zoom(node)));
    this.svg.addEventListener("pointermove", onFrame((node) => owner.visit(node)));
    this.svg.addEventListener("keydown", onFrame((node, event) => this.press(node, event)));
    // On the holder, since an SVG element that listens for focus becomes a tab stop itself.
    holder.addEventListener("focusin", onFrame((node) => owner.visit(node)));
    new ResizeObserver(() => holder.clientWidth === this.width || requestAnimationFrame(() => this.draw())).observe(holder);
  }

  draw() {
    const { tree, owner, svg } = this, hadFocus = svg.contains(document.activeElement);
    if (!owner.weight(this.zoomed)) this.zoomed = 0;
    this.width = this.holder.clientWidth;
    const scale = this.width / (owner.weight(this.zoomed) || 1), boxes = [];
    for (let node = this.zoomed; node > 0; node = tree.caller[node]) boxes.unshift([tree.caller[node], 0, this.width]);
    const place = (node, x) => {
      const width = owner.weight(node) * scale;
      if (width < FlamePicture.NARROWEST || tree.depth[node] >= tree.data.mostRows) return;
      boxes.push([node, x, width]);
      for (const callee of tree.callees(node)) {
        place(callee, x);
        x += owner.weight(callee) * scale;
      }
    };
    place(this.zoomed, 0);

    const row = matchMedia("(pointer: coarse), (max-width: 700px)").matches ? 22 : 17;
    const rows = boxes.reduce((most, [node]) => Math.max(most, tree.depth[node] + 1), 0);
    svg.setAttribute("height", rows * row);
    svg.replaceChildren();
    this.drawn = new Map(boxes.map(([node, x, width]) => [node, this.drawBox(node, x, (rows - 1 - tree.depth[node]) * row, width, row)]));
    this.moveTo(this.drawn.has(this.current) ? this.current : this.zoomed, hadFocus && { preventScroll: true });
  }

  drawBox(node, x, y, width, row) {
    const group = addShape(this.svg, "g", { class: `frame ${this.owner.look(node)}`, role: "button" });
    const name = this.tree.text(node), room = Math.floor((width - 6) / FlamePicture.LETTER);
    group.node = node;
    addShape(group, "title", {}, this.owner.describe(node));
    addShape(group, "rect", { x, y, width, height: row - 1, fill: this.owner.colour(node) });
    if (room > 2) addShape(group, "text", { x: x + 3, y: y + row / 2 + 3.5 }, name.length <= room ? name : `${name.slice(0, room - 1)}…`);
    return group;
  }

  // The whole graph is one tab stop, which is this frame.
  moveTo(node, focusOptions) {
    this.drawn.get(this.current)?.removeAttribute("tabindex");
    this.current = node;
    this.drawn.get(node)?.setAttribute("tabindex", 0);
    if (focusOptions) this.drawn.get(node)?.focus(focusOptions);
  }

  zoom(node) {
    this.zoomed = node;
    this.draw();
    this.moveTo(node, { preventScroll: true });
    this.owner.visit(node);
    this.owner.zoomChanged();
    this.reveal(node);
  }

  // Brings a frame on screen with what stands on it, clear of the bars that stick to the edges.
  reveal(node) {
    this.svg.scrollIntoView({ block: "start" });
    this.drawn.get(node)?.scrollIntoView({ block: "nearest" });
  }

  widest(nodes) {
    return nodes.reduce((best, node) => this.owner.weight(node) > this.owner.weight(best) ? node : best, nodes[0]);
  }

  press(node, event) {
    const { tree } = this, drawn = [...this.drawn.keys()];
    const row = drawn.filter((other) => tree.depth[other] === tree.depth[node]);
    const moves = {
      ArrowUp: this.widest(drawn.filter((other) => other > 0 && tree.caller[other] === node)),
      ArrowDown: tree.caller[node],
      ArrowLeft: row[row.indexOf(node) - 1],
      ArrowRight: row[row.indexOf(node) + 1],
    };
    if (event.key in moves) {
      this.moveTo(moves[event.key] ?? node, { preventScroll: true });
      this.drawn.get(this.current).scrollIntoView({ block: "nearest" });
    } else if (event.key === "Enter" || event.key === " ") this.zoom(node);
    else if (event.key === "Escape" && this.zoomed) this.zoom(0);
    else return;
    event.preventDefault();
  }
}
