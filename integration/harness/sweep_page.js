// The page of `tandem sweep`.

(() => {
  const { COLOURS, VERDICT_COLOURS, add, errorBars, figure, plain, plot, section, table } = Widgets;
  const METRICS = [
    ["train.total_ips", "training", "Training"],
    ["val.total_ips", "inference", "Inference"],
  ];
  const DASHES = ["solid", "dash", "dot", "dashdot"];
  const distinct = (key) => [...new Set(DATA.cells.map((cell) => cell[key]))];
  for (const cell of DATA.cells) if (cell.algorithm) cell.mode += `+${cell.algorithm}`;
  const known = (value) => value ?? Number.NaN;
  const unit = DATA.cells.find((cell) => cell.unit)?.unit;
  const inFolder = (path) => path?.split("/").map(encodeURIComponent).join("/");

  // A wide interval must not flatten the rest.
  function rateAxis(cells, metric) {
    const highest = Math.max(...cells.map((cell) => cell.metrics[metric].ips.value));
    return { range: [0, 1.25 * highest], title: { text: unit } };
  }

  // A bar for each cell, under its mode and what else tells it apart.
  function bars(parent, cells, estimateOf, trace, layout) {
    const label = (cell) =>
      [
        plain(cell.mode),
        ...(distinct("batch_size").length > 1 ? [`batch ${cell.batch_size}`] : []),
        ...(distinct("ngpus").length > 1 ? [`ranks ${cell.ngpus}`] : []),
        `<b>${figure(estimateOf(cell).value)}${layout.suffix ?? ""}</b>`,
      ].join("<br>");
    const base = trace.base ?? 0;
    const y = cells.map((cell) => estimateOf(cell).value - base);
    const error_y = errorBars(cells.map(estimateOf));
    plot(
      add(parent, "div"),
      [{ type: "bar", x: cells.map(label), y, error_y, hoverinfo: "x", ...trace }],
      {
        height: 320,
        xaxis: { type: "category", automargin: true },
        yaxis: layout.yaxis,
      },
    );
  }

  function speedUps(parent, all, metric) {
    const of = (cell) => cell.metrics[metric];
    const cells = all.filter((cell) => of(cell).speed_up);
    if (cells.length === 0) return;
    const color = cells.map(
      (cell) => VERDICT_COLOURS[of(cell).verdict] ?? VERDICT_COLOURS.undecided,
    );
    // A wide interval must not flatten the bars.
    const values = [1, ...cells.map((cell) => of(cell).speed_up.value)];
    const range = [Math.min(...values) - 0.1, 1.15 * Math.max(...values)];
    const yaxis = { range, title: { text: `speed over ${plain(DATA.cells[0].mode)}` } };
    bars(
      parent,
      cells,
      (cell) => of(cell).speed_up,
      { base: 1, marker: { color } },
      { yaxis, suffix: "x" },
    );
  }

  // One line for each mode and each value of `other`.
  function throughput(parent, cells, metric, along, other, titles) {
    const traces = distinct("mode").flatMap((mode, colour) =>
      distinct(other).map((fixed, dash) => {
        const points = cells.filter((cell) => cell.mode === mode && cell[other] === fixed);
        points.sort((a, b) => a[along] - b[along]);
        const rates = points.map((cell) => cell.metrics[metric].ips);
        return {
          name: plain(`${mode}, ${titles[other]} ${fixed}`),
          mode: "lines+markers",
          x: points.map((cell) => cell[along]),
          y: rates.map(({ value }) => value),
          error_y: errorBars(rates),
          line: { color: COLOURS[colour % COLOURS.length], dash: DASHES[dash % DASHES.length] },
          marker: { size: 8, symbol: points.map((cell) => (cell.oversubscribed ? "x" : "circle")) },
        };
      }),
    );
    plot(
      add(parent, "div"),
      traces.filter(({ x }) => x.length > 0),
      {
        height: 320,
        showlegend: true,
        xaxis: { type: "log", tickvals: distinct(along), title: { text: titles[along] } },
        yaxis: rateAxis(cells, metric),
      },
    );
  }

  const cellColumns = [
    { title: "mode", text: (cell) => cell.mode },
    { title: "batch", number: (cell) => cell.batch_size, whole: true },
    { title: "ranks", number: (cell) => cell.ngpus, whole: true },
  ];

  function showMetric(parent, metric, id, title) {
    const cells = DATA.cells.filter((cell) => metric in cell.metrics);
    if (cells.length === 0) return;
    const part = section(
      parent,
      id,
      title,
      "Upwards and green is faster, and grey is within the noise. The intervals are 95%. " +
        "Those of the speed-ups are the narrower, since steps that take turns share the machine's drift.",
    );
    const titles = { batch_size: "batch", ngpus: "ranks" };
    speedUps(part, cells, metric);
    const axes = Object.keys(titles).filter((key) => distinct(key).length > 1);
    for (const along of axes)
      throughput(part, cells, metric, along, along === "ngpus" ? "batch_size" : "ngpus", titles);
    if (axes.length === 0) {
      const rateOf = (cell) => cell.metrics[metric].ips;
      bars(
        part,
        cells,
        rateOf,
        { marker: { color: COLOURS[0] } },
        { yaxis: rateAxis(cells, metric) },
      );
    }
    const of = (cell) => cell.metrics[metric];
    const columns = [
      { title: unit, number: (cell) => of(cell).ips.value },
      { title: "speed-up", number: (cell) => known(of(cell).speed_up?.value) },
      { title: "from", number: (cell) => known(of(cell).speed_up?.low) },
      { title: "to", number: (cell) => known(of(cell).speed_up?.high) },
      { title: "verdict", text: (cell) => of(cell).verdict ?? "" },
      {
        title: "why",
        text: (cell) => (cell.diff ? "diff" : ""),
        link: (cell) => inFolder(cell.diff),
      },
      { title: "scaling %", number: (cell) => 100 * known(of(cell).efficiency) },
    ];
    table(part, [...cellColumns, ...columns], cells);
  }

  document.title = `Tandem: a sweep of ${DATA.model}`;
  const main = add(document.body, "main");
  add(main, "h1", `A sweep of ${DATA.model}`);
  add(main, "p", `${DATA.repeats} repeats of each cell. ${DATA.flags}`);
  if (DATA.cells_left > 0) add(main, "p", `${DATA.cells_left} cells are not done yet.`, "warning");
  for (const metric of METRICS) showMetric(main, ...metric);
  const columns = [
    { title: "status", text: (cell) => cell.status },
    { title: "tensor MiB", number: (cell) => known(cell.peak) },
    { title: "RSS MiB", number: (cell) => known(cell.peak_rss) },
    { title: "start-up s", number: (cell) => known(cell.startup_s) },
    {
      title: "profile",
      text: (cell) => (cell.profile ? "profile" : ""),
      link: (cell) => inFolder(cell.profile),
    },
    { title: "log", text: (cell) => (cell.log ? "log" : ""), link: (cell) => inFolder(cell.log) },
    { title: "note", text: (cell) => cell.reason ?? (cell.oversubscribed ? "oversubscribed" : "") },
  ];
  table(
    section(main, "cells", "Cells", "Memory is for one rank."),
    [...cellColumns, ...columns],
    DATA.cells,
  );
})();
