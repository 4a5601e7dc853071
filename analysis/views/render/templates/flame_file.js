// In an SVG file of its own, replaces the still drawing by the graph that the pages have.
addEventListener("load", () => {
  const svg = document.documentElement, data = JSON.parse(svg.dataset.flame);
  svg.querySelector(".still").remove();
  for (const name of ["viewBox", "role"]) svg.removeAttribute(name);
  const frame = addShape(svg, "foreignObject", { width: "100%", height: "100%" });
  // Or a phone lays the file out as if it were 980 px wide.
  addElement(frame, "meta", { name: "viewport", content: "width=device-width, initial-scale=1" });
  const sheet = addElement(frame, "div", { class: "sheet", tabindex: -1 });
  const holder = addElement(sheet, "div", { class: "flame" });
  const notes = data.notes.map((note) => addElement(sheet, "p", { class: "remark" }, note));
  const flame = new Flame(holder, data);
  holder.firstChild.after(...notes);
  sheet.focus({ preventScroll: true });  // The keyboard then scrolls it.
  // A tall graph would otherwise open on the tips of its thinnest towers.
  flame.picture.drawn.get(0)?.scrollIntoView({ block: "nearest" });
});
