// The upper part of the page of `tandem diff --html` and `tandem compare --html`.

globalThis.showDiff = (() => {
  const { add, errorBars, figure, plot, section, table, VERDICT_COLOURS } = Widgets;
  const { layerBars, ms, sum } = Layers;
  const gainInterval = (part) => ({
    value: ms(part.gain_s),
    low: ms(part.low_s),
    high: ms(part.high_s),
  });

  function verdictOn({ low_s, high_s }) {
    if (low_s > 0) return "faster";
    return high_s < 0 ? "slower" : "undecided";
  }

  // Each bar starts where the one before it ends, and the last is their sum.
  function showWaterfall(parent, diff) {
    const causes = diff.causes.filter((cause) => cause.first_s !== 0 || cause.second_s !== 0);
    const parts = [...causes, { ...diff.step, name: "the gap" }];
    const gains = parts.map((part) => ms(part.gain_s));
    const trace = {
      type: "bar",
      x: parts.map((part, index) => `${part.name}<br><b>${figure(gains[index])} ms</b>`),
      y: gains,
      base: [...causes.map((_, index) => sum(gains.slice(0, index))), 0],
      error_y: errorBars(parts.map(gainInterval)),
      marker: { color: parts.map((part) => VERDICT_COLOURS[verdictOn(part)]) },
      hoverinfo: "x",
    };
    plot(add(parent, "div"), [trace], {
      xaxis: { automargin: true },
      yaxis: { title: { text: "ms that B gains in a step" } },
    });
    const columns = [
      { title: "cause", text: (row) => row.name },
      { title: "A ms", number: (row) => ms(row.first_s) },
      { title: "B ms", number: (row) => ms(row.second_s) },
      { title: "ms gained", number: (row) => ms(row.gain_s) },
      { title: "from", number: (row) => ms(row.low_s) },
      { title: "to", number: (row) => ms(row.high_s) },
    ];
    table(parent, columns, parts);
  }

  function showLayers(parent, diff) {
    const parts = diff.layers.flatMap(({ name, gain_by_cause_s }) =>
      Object.entries(gain_by_cause_s).map(([series, seconds]) => ({ name, series, seconds })),
    );
    parts.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    layerBars(parent, parts, "ms gained");
    const columns = [
      { title: "layer", text: (row) => row.name },
      { title: "A ms", number: (row) => ms(row.first_s) },
      { title: "B ms", number: (row) => ms(row.second_s) },
      { title: "ms gained", number: (row) => ms(row.gain_s) },
    ];
    table(parent, columns, diff.layers);
  }

  function showVerdict(parent, speedUp, verdict) {
    const words = {
      faster: "B is faster",
      slower: "B is slower",
      same: "A and B are the same",
      undecided: "Undecided",
    }[verdict];
    add(parent, "h1", `${words}: B runs at ${speedUp.toFixed(2)}x A's speed`).style.color =
      VERDICT_COLOURS[verdict];
  }

  function showComparison(parent, { speed_up, low, high, verdict, pairs, rounds, took_turns }) {
    showVerdict(parent, speed_up, verdict);
    const method = took_turns ? "of steps that took turns" : "of runs, one after another";
    add(
      parent,
      "p",
      `The 95% interval is ${low?.toFixed(3)} to ${high?.toFixed(3)}, from ${pairs} pairs ${method}, ` +
        `in ${rounds} processes of each side. The causes are from other rounds, which were profiled.`,
    );
  }

  return (parent, diff, profiles, comparison) => {
    if (comparison) showComparison(parent, comparison);
    else showVerdict(parent, diff.step.first_s / diff.step.second_s, verdictOn(diff.step));
    for (const [index, side] of ["first", "second"].entries()) {
      const name = comparison?.[side].name;
      add(parent, "p", `${"AB"[index]}: ${profiles[index].title}${name ? ` (${name})` : ""}`);
    }
    if (diff.payback_steps !== null)
      add(parent, "p", `The faster one repays its start-up after ${diff.payback_steps} steps.`);
    const noise =
      diff.within_noise && !comparison
        ? ["two separate runs can differ by this much: tandem compare can tell"]
        : [];
    for (const warning of [...diff.warnings, ...(comparison?.warnings ?? []), ...noise])
      add(parent, "p", `Warning: ${warning}.`, "warning");
    const legend = "Upwards and green, B is faster. Grey is within its 95% interval of zero.";
    showWaterfall(section(parent, "waterfall", "The gap by cause", legend), diff);
    showLayers(section(parent, "gains", "The gap by layer", "Above zero, B is faster."), diff);
  };
})();
