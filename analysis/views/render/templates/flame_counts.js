// Counts samples in the data of analysis/views/charts/flamegraph.py. A node is a place in its lists.

class CallTree {
  constructor(data) {
    this.data = data;
    Object.assign(this, data.nodes);
    this.size = this.depth.length;
    this.caller = new Int32Array(this.size);
    this.after = new Int32Array(this.size).fill(this.size);  // the first node that is not its callee
    const interrupts = new Set(data.interrupts), path = [];
    this.isInterrupt = this.name.map((name) => interrupts.has(name));
    for (let node = 0; node < this.size; node++) {
      while (path.length > this.depth[node]) this.after[path.pop()] = node;
      this.caller[node] = path.at(-1) ?? 0;
      path.push(node);
    }
  }

  text(node) { return this.data.names[this.name[node]]; }

  * callees(node) {
    for (let callee = node + 1; callee < this.after[node]; callee = this.after[callee]) yield callee;
  }

  // Each leaf's samples in these columns of the timeline, or in the whole run.
  leafSamples(stretch) {
    if (!stretch) return this.data.leaves.samples;
    const samples = new Float64Array(this.data.leaves.node.length);
    for (const pairs of this.data.columns.slice(stretch.first, stretch.last + 1)) {
      for (let at = 0, leaf = 0; at < pairs.length; at += 2) samples[leaf += pairs[at]] += pairs[at + 1];
    }
    return samples;
  }
}

// The samples of one series, or of all if `series` is null.
class Tally {
  constructor(tree, series, stretch) {
    const { leaves, categories } = tree.data;
    this.tree = tree;
    this.name = tree.data.series[series]?.name;
    // Packets are counted for the whole run, so a stretch has no cost per packet.
    this.worth = stretch ? null : tree.data.series[series ?? 0]?.worth;
    this.own = new Float64Array(tree.size);
    this.byCategory = categories.map(() => 0);
    tree.leafSamples(stretch).forEach((samples, leaf) => {
      if (series !== null && leaves.series[leaf] !== series) return;
      this.own[leaves.node[leaf]] += samples;
      this.byCategory[tree.category[leaves.node[leaf]]] += samples;
    });
    this.total = this.own.slice();
    this.interrupts = new Float64Array(tree.size);  // of a node's total
    for (let node = tree.size - 1; node > 0; node--) {
      this.total[tree.caller[node]] += this.total[node];
      this.interrupts[tree.caller[node]] += tree.isInterrupt[node] ? this.total[node] : this.interrupts[node];
    }
    this.samples = this.total[0];
  }

  // The samples in or under frames that match, by category. An interrupt is not the work of the
  // code that it interrupts, so those that landed there are counted apart.
  matching(matches) {
    const { tree } = this, OUTSIDE = 0, INSIDE = 1, INTERRUPTED = 2, state = new Uint8Array(tree.size);
    const found = { byCategory: this.byCategory.map(() => 0), interrupts: 0 };
    for (let node = 1; node < tree.size; node++) {
      state[node] = state[tree.caller[node]];
      if (state[node] !== OUTSIDE && tree.isInterrupt[node]) state[node] = INTERRUPTED;
      if (matches(node)) state[node] = INSIDE;
      if (state[node] === INSIDE) found.byCategory[tree.category[node]] += this.own[node];
      if (state[node] === INTERRUPTED) found.interrupts += this.own[node];
    }
    return found;
  }

  share(samples) {
    return this.samples < this.tree.data.fewestSamples ? counted(samples, "sample") : percent(samples / this.samples);
  }

  shareAndCost(samples) {
    return this.share(samples) + (this.worth ? ` (${whole(samples * this.worth)} ${this.tree.data.unit})` : "");
  }
}

// Any part of a frame's text, in either case. In quotes, a function's whole name, with or without
// its file and the mark of an inferred name.
function frameMatcher(tree, query) {
  const exact = /^\s*["“'](.*)["”']\s*$/s.exec(query)?.[1], part = query.trim().toLowerCase();
  const isCalled = (frame) => [frame, frame.replace(/ \[[^[]*\]$/, "")].some((name) => name === exact || name === `~${exact}`);
  const wanted = tree.data.names.map((frame) => exact === undefined ? frame.toLowerCase().includes(part) : isCalled(frame));
  return (node) => node > 0 && wanted[tree.name[node]];
}
