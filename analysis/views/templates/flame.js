// Draws a flame graph from the data of analysis/views/flamegraph.py, with zoom, search and a core filter.
function drawFlame(svg, data) {
  const WIDTH = 1200, MARGIN = 10, ROW = 16, HEADER = 92, FOOTER = 30, LETTER = 6.6;
  const maker = (space) => (parent, tag, attributes = {}, text = "") => {
    const element = parent.appendChild(document.createElementNS(space, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  };
  const shape = maker("http://www.w3.org/2000/svg"), control = maker("http://www.w3.org/1999/xhtml");

  const path = [];
  let deepest = 0;
  for (const [place, [depth, name, category, ...weights]] of data.nodes.entries()) {
    const node = { name: data.names[name], category, weights, depth, children: [], parent: path[depth - 1] };
    node.colour = data.colours[place] ?? data.legend[category][1];
    node.parent?.children.push(node);
    path[depth] = node;
    deepest = Math.max(deepest, depth);
  }
  const root = path[0], height = HEADER + FOOTER + ROW * (deepest + 1);
  let focus = root;

  svg.querySelector(".picture")?.remove();
  svg.setAttribute("viewBox", `0 0 ${WIDTH} ${height}`);
  svg.removeAttribute("role");
  const picture = shape(svg, "g", { class: "picture" });
  shape(picture, "rect", { class: "paper", width: WIDTH, height });
  shape(picture, "text", { class: "heading", x: MARGIN, y: 22 }, data.title);
  const pitch = Math.min(148, 1184 / data.legend.length);
  data.legend.forEach(([name, fill], place) => {
    shape(picture, "rect", { x: MARGIN + place * pitch, y: 36, width: 12, height: 12, fill });
    shape(picture, "text", { class: "note", x: 27 + place * pitch, y: 46 }, name);
  });
  const holder = shape(picture, "foreignObject", { x: MARGIN, y: 56, width: WIDTH - 2 * MARGIN, height: 30 });
  const bar = control(holder, "div", { class: "controls" });
  const search = control(bar, "input", { type: "search", placeholder: "Search frames", "aria-label": "Search frames" });
  const series = control(bar, "select", { "aria-label": data.differential ? "Arm" : "Core" });
  control(series, "option", { value: "" }, data.differential ? "both arms" : "all cores");
  data.series.forEach((name, value) => control(series, "option", { value }, name));
  const reset = control(bar, "button", { type: "button" }, "Reset zoom");
  const found = control(bar, "span", { class: "found" });
  const frames = shape(picture, "g");
  const status = shape(picture, "text", { class: "note status", x: MARGIN, y: height - 10 });

  const weight = (node) => series.value === "" ? node.weights.reduce((a, b) => a + b, 0) : node.weights[series.value];
  const share = (amount) => `${(100 * amount / (weight(root) || 1)).toFixed(1)}%`;
  const describe = (node) => data.differential
    ? `${node.name}: ${node.weights.map((w) => w.toFixed(0)).join(" → ")} ${data.unit}`
    : `${node.name}: ${weight(node)} ${data.unit}, ${share(weight(node))}, ${data.legend[node.category][0]}`;

  function drawBox(node, x, width, matches) {
    const kind = !search.value ? "" : matches(node) ? " match" : " dim";
    const group = shape(frames, "g", { class: `frame${kind}` }), y = height - FOOTER - ROW * (node.depth + 1);
    shape(group, "title", {}, describe(node));
    shape(group, "rect", { x, y, width, height: ROW - 1, fill: node.colour });
    const room = Math.floor((width - 6) / LETTER);
    if (room > 2) shape(group, "text", { x: x + 3, y: y + 11 }, node.name.length <= room ? node.name : `${node.name.slice(0, room - 1)}…`);
    group.onclick = () => { focus = node; draw(); };
    group.onmouseenter = () => { status.textContent = describe(node); };
  }

  function draw() {
    const wanted = search.value.toLowerCase(), matches = (node) => node.name.toLowerCase().includes(wanted);
    const matched = (node) => matches(node) ? weight(node) : node.children.reduce((sum, child) => sum + matched(child), 0);
    if (!weight(focus)) focus = root;
    const full = WIDTH - 2 * MARGIN, scale = full / (weight(focus) || 1);
    const descend = (node, x) => {
      if (weight(node) * scale < 0.4) return;
      drawBox(node, x, weight(node) * scale, matches);
      for (const child of node.children) { descend(child, x); x += weight(child) * scale; }
    };
    frames.replaceChildren();
    for (let above = focus.parent; above; above = above.parent) drawBox(above, MARGIN, full, matches);
    descend(focus, MARGIN);
    found.textContent = wanted ? `${share(matched(root))} matches` : "Click a frame to zoom.";
    reset.disabled = focus === root;
  }

  search.oninput = series.onchange = draw;
  reset.onclick = () => { focus = root; draw(); };
  draw();
}
