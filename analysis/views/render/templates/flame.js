// A flame graph with its controls: search, categories, a core or a variant, and a stretch of time.
class Flame {
  static HINT = "Click a frame to zoom, or use the arrow keys and Enter.";

  constructor(holder, data) {
    Object.assign(this, { holder, data, tree: new CallTree(data), stretch: null, category: null });
    addElement(holder, "h3", {}, data.title);
    this.addLegend();
    this.addControls();
    // The status line sticks to the screen's foot only within this, so it covers no control.
    const body = addElement(holder, "div");
    this.picture = new FlamePicture(addElement(body, "div"), this.tree, this);
    this.status = addElement(body, "p", { class: "status" });
    this.count();
  }

  addLegend() {
    const { data, holder } = this;
    const swatch = (parent, colour) => addElement(parent, "i", { class: "swatch", style: `background:${colour}` });
    if (data.differential) {
      const key = addElement(holder, "p", { class: "key" });
      for (const [name, colour] of data.changeLegend) {
        const item = addElement(key, "span");
        swatch(item, colour);
        item.append(name);
      }
      key.append(`Figures are ${data.series.map((arm) => arm.name).join(" → ")}, in ${data.unit}.`);
    }
    const legend = addElement(holder, "div", { class: "categories", role: "group", "aria-label": "Categories" });
    this.buttons = (data.hasShares ? data.categories : []).map(([name, colour], category) => {
      const button = addElement(legend, "button", { type: "button" });
      // A result that is older than a category did not measure it, so an empty one is not shown.
      if (!data.nodes.category.includes(category)) button.style.display = "none";
      if (!data.differential) swatch(button, colour);
      button.append(`${name} `);
      addElement(button, "b");
      button.onclick = () => this.select("", this.category === category ? null : category);
      return button;
    });
  }

  addControls() {
    const { differential, series } = this.data;
    this.bar = addElement(this.holder, "div", { class: "controls" });
    this.search = addElement(this.bar, "input", { type: "search", placeholder: "Search frames", "aria-label": "Search frames", autocomplete: "off" });
    this.series = addElement(this.bar, "select", { "aria-label": differential ? "Variant" : "Core", autocomplete: "off" });
    addElement(this.series, "option", { value: "" }, differential ? "both variants" : "all cores");
    series.forEach(({ name }, value) => addElement(this.series, "option", { value }, name));
    this.reset = addElement(this.bar, "button", { type: "button" }, "Reset zoom");
    this.scope = addElement(this.bar, "p", { class: "scope" });
    this.found = addElement(this.bar, "div", { class: "found", "aria-live": "polite" });
    this.search.oninput = () => this.select(this.search.value, null);
    this.series.onchange = () => this.count();
    this.reset.onclick = () => this.picture.zoom(0);
  }

  // A differential graph always counts each variant apart; its choice of variant sets only the widths.
  count() {
    const { data, tree, stretch } = this;
    this.chosen = this.series.value === "" ? null : Number(this.series.value);
    this.tallies = (data.differential ? [0, 1] : [this.chosen]).map((series) => new Tally(tree, series, stretch));
    const [tally] = this.tallies;
    this.buttons.forEach((button, category) => {
      button.lastChild.textContent = data.differential
        ? this.costs((arm) => arm.byCategory[category])
        : tally.share(tally.byCategory[category]);
    });
    this.scope.textContent = data.differential
      ? `A width is the cost per packet ${this.chosen === null ? "of both variants together" : `of ${this.tallies[this.chosen].name}`}.`
      : `${stretch?.name ?? "The whole run"}${tally.name ? `, on ${tally.name}` : ""}: ${counted(tally.samples, "sample")}.`;
    this.scope.classList.toggle("narrowed", Boolean(stretch));
    this.status.textContent = Flame.HINT;  // Its figures were those of the earlier samples.
    this.select(this.search.value, this.category);
  }

  select(query, category) {
    const { tree } = this;
    this.search.value = query;
    this.category = category;
    this.buttons.forEach((button, place) => button.setAttribute("aria-pressed", place === category));
    this.matches = query ? frameMatcher(tree, query) : null;
    if (category !== null) this.matches = (node) => node > 0 && tree.category[node] === category;
    this.found.replaceChildren();
    for (const tally of this.matches ? this.tallies : []) {
      const text = query ? this.matchText(tally) : `${tally.shareAndCost(tally.byCategory[category])} is ${this.data.categories[category][0]}.`;
      addElement(this.found, "p", {}, this.data.differential ? `${tally.name}: ${text}` : text);
    }
    this.holder.style.setProperty("--controls", `${this.bar.offsetHeight}px`);
    this.picture.draw();
    this.zoomChanged();
  }

  matchText(tally) {
    const { byCategory, interrupts } = tally.matching(this.matches);
    if (!sum(byCategory) && !interrupts) return "No frame matches.";
    const parts = [...byCategory.entries()]
      .filter(([, samples]) => samples && this.data.hasShares)
      .sort((a, b) => b[1] - a[1])
      .map(([category, samples]) => `${this.data.categories[category][0]} ${tally.share(samples)}`);
    const text = `${tally.shareAndCost(sum(byCategory))} matches${parts.length ? ": " : ""}${parts.join(", ")}.`;
    return interrupts ? `${text} Interrupts that landed there add ${tally.share(interrupts)}.` : text;
  }

  showStretch(stretch) {
    this.stretch = stretch;
    this.count();
  }

  // Returns, for each frame's text, the name of the category that has most of its samples.
  categoryOfFrames() {
    const { data, tree } = this, { total } = new Tally(tree, null, null), samples = new Map();
    for (let node = 1; node < tree.size && data.hasShares; node++) {
      if (!samples.has(tree.text(node))) samples.set(tree.text(node), data.categories.map(() => 0));
      samples.get(tree.text(node))[tree.category[node]] += total[node];
    }
    return new Map([...samples].map(([frame, own]) => [frame, data.categories[own.indexOf(Math.max(...own))][0]]));
  }

  // Over all cores and the whole run, as the table of functions counts it.
  showFunction(frame) {
    const { picture } = this;
    this.series.value = "";
    this.search.value = `"${frame}"`;
    this.category = null;
    picture.zoomed = 0;
    this.showStretch(null);
    const node = picture.widest([...this.tree.name.keys()].filter(this.matches)) ?? 0;
    if (!picture.drawn.has(node)) picture.zoom(node);
    picture.reveal(node);
    picture.moveTo(node, { preventScroll: true });
  }

  costs(samplesOf) { return this.tallies.map((arm) => whole(samplesOf(arm) * arm.worth)).join(" → "); }

  weight(node) {
    if (!this.data.differential) return this.tallies[0].total[node];
    const arms = this.chosen === null ? this.tallies : [this.tallies[this.chosen]];
    return sum(arms.map((arm) => arm.total[node] * arm.worth));
  }

  colour(node) { return this.tree.colour[node] ?? this.data.categories[this.tree.category[node]][1]; }

  look(node) { return !this.matches ? "" : this.matches(node) ? "match" : "dim"; }

  describe(node) {
    const { data, tree } = this, [tally] = this.tallies;
    if (data.differential) return `${tree.text(node)}: ${this.costs((arm) => arm.total[node])} ${data.unit}`;
    const facts = new Set([counted(tally.total[node], "sample"), tally.share(tally.total[node])]);
    if (data.hasShares && node) facts.add(data.categories[tree.category[node]][0]);
    const text = `${tree.text(node)}: ${[...facts].join(", ")}`, interrupts = node && tally.interrupts[node];
    return interrupts ? `${text}; ${tally.share(tally.total[node] - interrupts)} without interrupts` : text;
  }

  visit(node) { this.status.textContent = this.describe(node); }

  zoomChanged() { this.reset.disabled = this.picture.zoomed === 0; }
}
