// The page of `tandem fit`.
(() => {
  const { COLOURS, add, figure, plain, plot, section, table } = Widgets;
  const known = (value) => value ?? Number.NaN;

  function tracesOf({ name, dots, rings, line }, number) {
    const color = COLOURS[number % COLOURS.length];
    const trace = (points, look) => ({
      name: plain(name),
      legendgroup: String(number),
      showlegend: false,
      x: points.map(([x]) => x),
      y: points.map(([, y]) => y),
      ...look,
    });
    return [
      trace(line, { mode: "lines", line: { color }, showlegend: true }),
      trace(dots, { mode: "markers", marker: { color } }),
      trace(rings, { mode: "markers", marker: { color, symbol: "circle-open" } }),
    ];
  }

  document.title = "Tandem: cost models";
  const main = add(document.body, "main");
  add(main, "h1", "Cost models");
  for (const warning of DATA.warnings) add(main, "p", warning, "warning");

  const columns = [
    { title: "network", text: (fit) => fit.setting },
    { title: "method", text: (fit) => fit.algorithm },
    { title: "alpha MiB", number: (fit) => known(fit.memory?.alpha_mib) },
    { title: "beta MiB", number: (fit) => known(fit.memory?.beta_mib) },
    { title: "R²", number: (fit) => known(fit.memory?.r2) },
    { title: "gamma ms", number: (fit) => known(fit.time?.gamma_ms) },
    { title: "delta ms", number: (fit) => known(fit.time?.delta_ms) },
    { title: "R²", number: (fit) => known(fit.time?.r2) },
    { title: "largest batch", number: (fit) => fit.prediction?.max_batch ?? "-", whole: true },
    { title: DATA.unit, number: (fit) => known(fit.prediction?.ips) },
    { title: "gain", number: (fit) => known(fit.prediction?.gain) },
    { title: "pays", text: (fit) => fit.verdict },
  ];
  const explanation = `peak = alpha × batch + beta, and time = gamma × batch + delta. The predictions are for ${figure(DATA.memory_mib)} MiB.`;
  table(section(main, "fits", "Fits", explanation), columns, DATA.fits);

  DATA.rows.forEach(({ title, charts }, number) => {
    const part = section(main, `charts-${number}`, title, "Dots were fitted, and rings held out.");
    for (const { x, y, curves } of charts) {
      plot(add(part, "div"), curves.flatMap(tracesOf), {
        height: 320,
        showlegend: true,
        xaxis: { rangemode: "tozero", title: { text: x } },
        yaxis: { rangemode: "tozero", title: { text: y } },
      });
    }
  });
})();
