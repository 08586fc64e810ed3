// The page of `tandem plan --html`.
(() => {
  const { COLOURS, add, plot, section, table } = Widgets;
  const MIB = 2 ** 20;
  const [exact] = DATA.points;
  const mebibytes = (point) => point.planned_bytes / MIB;
  const milliseconds = (point) => 1000 * point.predicted_step_s;

  function traceOf(method, number) {
    const points = DATA.points.filter((point) => point.method === method);
    const isLossy = method === "quantize";
    return {
      name: isLossy ? "quantize (changes the gradients)" : method,
      x: points.map(mebibytes),
      y: points.map(milliseconds),
      text: points.map((point) => point.flags),
      hovertemplate: "%{text}<br>%{x:.0f} MiB, %{y:.3r} ms<extra></extra>",
      mode: "lines+markers",
      marker: { size: 9 },
      line: { color: COLOURS[number], dash: isLossy ? "dot" : "solid" },
    };
  }

  // Memory that is plentiful would only squeeze the curves into a corner.
  const limits = [
    ["budget", DATA.budget_bytes],
    ["available", DATA.available_bytes < 1.5 * exact.planned_bytes ? DATA.available_bytes : null],
  ].filter(([, bytes]) => bytes !== null);
  const lineAt = ([text, bytes]) => ({
    type: "line",
    x0: bytes / MIB,
    x1: bytes / MIB,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { dash: "dash", width: 1.5 },
    label: { text, textposition: "end", textangle: 0, yanchor: "bottom" },
  });

  document.title = "Tandem: time against memory";
  const main = add(document.body, "main");
  add(main, "h1", "Time against memory");
  add(main, "p", DATA.title);

  const explanation =
    "Each point is a plan, and no step was run. Its time is the sum of its kernels, each timed alone.";
  const methods = [...new Set(DATA.points.map((point) => point.method))];
  plot(add(section(main, "curves", "The methods", explanation), "div"), methods.map(traceOf), {
    height: 460,
    showlegend: true,
    shapes: limits.map(lineAt),
    xaxis: { rangemode: "tozero", title: { text: "planned memory, MiB" } },
    yaxis: { rangemode: "tozero", title: { text: "predicted step time, ms" } },
  });

  const columns = [
    { title: "flags", text: (point) => point.flags },
    { title: "MiB", number: mebibytes },
    { title: "ms", number: milliseconds },
    { title: "over exact", number: (point) => point.predicted_step_s / exact.predicted_step_s },
    { title: "saving", text: (point) => point.saving },
  ];
  const advice = "To train with a plan, give its flags to the same command.";
  table(section(main, "plans", "The plans", advice), columns, DATA.points);
})();
