// What a profile's page and a diff's share.

globalThis.Layers = (() => {
  const { add, choice, plain, plot } = Widgets;
  const MOST_BARS = 60;
  const ms = (seconds) => (seconds === null ? Number.NaN : 1000 * seconds);
  const sum = (values) => values.reduce((total, value) => total + value, 0);

  // Names are keys of a Map: an object has keys of its own, such as "constructor".
  function groupBy(items, key) {
    const groups = new Map();
    for (const item of items) {
      if (!groups.has(key(item))) groups.set(key(item), []);
      groups.get(key(item)).push(item);
    }
    return groups;
  }

  // Stacked bars for the layers, cut to a depth that the reader chooses. A part has a layer's
  // `name`, a `series` and `seconds`.
  function layerBars(parent, parts, axisTitle) {
    const depths = [1, 2, 3, Number.POSITIVE_INFINITY];
    const at = (depth) => groupBy(parts, ({ name }) => name.split(".").slice(0, depth).join("."));
    const total = (group) => sum(group.map(({ seconds }) => seconds));
    const allSeries = [...new Set(parts.map(({ series }) => series))];
    function draw(index) {
      const all = [...at(depths[index])];
      const largest = [...all].sort((a, b) => Math.abs(total(b[1])) - Math.abs(total(a[1])));
      const kept = new Set(largest.slice(0, MOST_BARS));
      const layers = all.filter((layer) => kept.has(layer));
      const traces = allSeries.map((name) => ({
        type: "bar",
        name: plain(name),
        x: layers.map(([layer]) => plain(layer)),
        y: layers.map(([, group]) => ms(total(group.filter(({ series }) => series === name)))),
      }));
      const note =
        layers.length < all.length ? `the largest ${layers.length} of ${all.length}` : "";
      plot(holder, traces, {
        barmode: "relative",
        showlegend: true,
        xaxis: { type: "category", automargin: true, title: { text: note } },
        yaxis: { title: { text: axisTitle } },
      });
    }
    const first = at(2).size <= MOST_BARS ? 1 : 0;
    choice(parent, "Parts of the name", ["1", "2", "3", "all"], first, draw);
    const holder = add(parent, "div");
    draw(first);
  }

  return { groupBy, layerBars, ms, sum };
})();
