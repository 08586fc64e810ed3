// The page of `tandem sweep`.

(() => {
  const { COLOURS, add, plain, plot, section, table } = Widgets;
  const METRICS = [
    ["train.total_ips", "training", "Training"],
    ["val.total_ips", "inference", "Inference"],
  ];
  const DASHES = ["solid", "dash", "dot", "dashdot"];
  const distinct = (key) => [...new Set(DATA.cells.map((cell) => cell[key]))];
  for (const cell of DATA.cells) if (cell.algorithm) cell.mode += `+${cell.algorithm}`;
  const known = (value) => value ?? Number.NaN;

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
          error_y: {
            array: rates.map(({ value, high }) => (high ?? value) - value),
            arrayminus: rates.map(({ value, low }) => value - (low ?? value)),
            thickness: 1,
          },
          line: { color: COLOURS[colour % COLOURS.length], dash: DASHES[dash % DASHES.length] },
          marker: { size: 8, symbol: points.map((cell) => (cell.oversubscribed ? "x" : "circle")) },
        };
      }),
    );
    // A wide interval must not flatten the lines.
    const highest = Math.max(...cells.map((cell) => cell.metrics[metric].ips.value));
    plot(
      add(parent, "div"),
      traces.filter(({ x }) => x.length > 0),
      {
        height: 320,
        showlegend: true,
        xaxis: { type: "log", tickvals: distinct(along), title: { text: titles[along] } },
        yaxis: { range: [0, 1.25 * highest], title: { text: "img/s" } },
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
      "Harmonic means, with 95% intervals. A cross is oversubscribed.",
    );
    const titles = { batch_size: "batch", ngpus: "ranks" };
    throughput(part, cells, metric, "batch_size", "ngpus", titles);
    if (distinct("ngpus").length > 1)
      throughput(part, cells, metric, "ngpus", "batch_size", titles);
    const of = (cell) => cell.metrics[metric];
    const columns = [
      { title: "img/s", number: (cell) => of(cell).ips.value },
      { title: "from", number: (cell) => known(of(cell).ips.low) },
      { title: "to", number: (cell) => known(of(cell).ips.high) },
      { title: "speed-up", number: (cell) => known(of(cell).speed_up?.value) },
      { title: "verdict", text: (cell) => of(cell).verdict ?? "" },
      { title: "scaling %", number: (cell) => 100 * known(of(cell).efficiency) },
    ];
    table(part, [...cellColumns, ...columns], cells);
  }

  document.title = `Tandem: a sweep of ${DATA.model}`;
  const main = add(document.body, "main");
  add(main, "h1", `A sweep of ${DATA.model}`);
  add(main, "p", `${DATA.repeats} repeats of each cell, taking turns. ${DATA.flags}`);
  if (DATA.cells_left > 0) add(main, "p", `${DATA.cells_left} cells are not done yet.`, "warning");
  for (const metric of METRICS) showMetric(main, ...metric);
  const inFolder = (path) => path?.split("/").map(encodeURIComponent).join("/");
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
