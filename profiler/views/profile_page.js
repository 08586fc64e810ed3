// The page of `tandem profile --html`, and the lower part of a diff's.

(() => {
  const { COLOURS, add, choice, figure, plain, plot, section, table } = Widgets;
  const { groupBy, layerBars, ms, sum } = Layers;
  const MIB = 2 ** 20;

  function showKernels(parent, profile) {
    const part = section(
      parent,
      "kernels",
      "Kernels",
      "Medians over the steps. Click a heading to sort.",
    );
    const columns = [
      { title: "name", text: (row) => row.name },
      { title: "type", text: (row) => row.type },
      { title: "phase", text: (row) => row.phase },
      { title: "ms", number: (row) => ms(row.seconds) },
      { title: "%", number: (row) => (100 * row.seconds) / profile.total_device_s },
      { title: "ms to win", number: (row) => ms(row.winnable_s ?? null) },
      { title: "GFLOP/s", number: (row) => (row.flops ?? Number.NaN) / row.seconds / 1e9 },
      { title: "GB/s", number: (row) => row.bytes / row.seconds / 1e9 },
      { title: "algorithm", text: (row) => row.algorithm },
      { title: "shapes", text: (row) => row.shapes },
      { title: "op", text: (row) => row.op },
    ];
    table(part, columns, profile.device);
  }

  function showRoofline(parent, { device, limits }) {
    const part = section(
      parent,
      "roofline",
      "Roofline",
      `The roof is the measured ${figure(limits.flops / 1e9)} GFLOP/s and ` +
        `${figure(limits.bytes_per_second / 1e9)} GB/s. A point stands for all kernels of one shape, and its area for ` +
        "their time. Points above the roof work in cache, or multiply less than the direct algorithm does.",
    );
    const measured = device.filter((row) => row.flops > 0 && row.bytes > 0 && row.seconds > 0);
    const points = [
      ...groupBy(measured, (row) => `${row.type} ${row.flops} ${row.bytes}`).values(),
    ].map((alike) => ({
      ...alike[0],
      count: alike.length,
      seconds: sum(alike.map((row) => row.seconds)),
    }));
    const longest = points.reduce((most, point) => Math.max(most, point.seconds), 0);
    const traces = [...groupBy(points, (point) => point.type)].map(([type, group], index) => ({
      mode: "markers",
      name: plain(type),
      x: group.map((point) => point.flops / point.bytes),
      y: group.map((point) => (point.flops * point.count) / point.seconds / 1e9),
      text: group.map(
        (point) =>
          `${plain(point.name)}<br>${point.count} like it, ${figure(ms(point.seconds))} ms`,
      ),
      marker: {
        size: group.map((point) => 4 + 22 * Math.sqrt(point.seconds / longest)),
        symbol: index < COLOURS.length ? "circle" : "diamond",
      },
    }));
    const ridge = limits.flops / limits.bytes_per_second;
    const intensities = points.map((point) => point.flops / point.bytes);
    const edges = [
      Math.min(ridge / 10, ...intensities),
      ridge,
      Math.max(ridge * 10, ...intensities),
    ];
    const roof = edges.map(
      (intensity) => Math.min(limits.flops, intensity * limits.bytes_per_second) / 1e9,
    );
    traces.push({
      mode: "lines",
      name: "roof",
      x: edges,
      y: roof,
      line: { color: "#1c2430", width: 1.5 },
    });
    plot(add(part, "div"), traces, {
      height: 440,
      xaxis: { type: "log", dtick: 1, title: { text: "FLOPs a byte" } },
      yaxis: { type: "log", dtick: 1, title: { text: "GFLOP/s" } },
    });
  }

  function showMemory(parent, { memory, timeline }) {
    const account = memory.account
      .map(({ name, bytes }) => `${name}, ${figure(bytes / MIB)}`)
      .join("; ");
    const part = section(
      parent,
      "memory",
      "Memory",
      `${figure(memory.total.bytes / MIB)} MiB is ${memory.total.name}: ${account}.`,
    );
    const traces = timeline.roles.map((name, role) => ({
      name,
      stackgroup: "live",
      line: { shape: "hv", width: 0, color: COLOURS[role] },
      fillcolor: COLOURS[role],
      x: timeline.points.map((point) => ms(point.seconds)),
      y: timeline.points.map((point) => point.bytes[role] / MIB),
      text: timeline.points.map((point) => plain(point.kernel)),
    }));
    plot(
      add(part, "div"),
      traces.filter(({ y }) => y.some((size) => size > 0)),
      {
        xaxis: { title: { text: "ms into the step" } },
        yaxis: { title: { text: "MiB of live tensors" } },
      },
    );
    add(part, "p", `The tensors at the peak, during ${memory.peak_kernel}:`);
    const columns = [
      { title: "tensor", text: (row) => row.name },
      { title: "role", text: (row) => row.role },
      { title: "MiB", number: (row) => row.bytes / MIB },
    ];
    table(part, columns, memory.tensors);
  }

  function showFusion(parent, { fusion, limits }) {
    const part = section(
      parent,
      "fusion",
      "Where fusion stopped",
      `Tensors that pass from one kernel to another are ${figure(fusion.bytes / MIB)} of the ` +
        `${figure(fusion.step_bytes / MIB)} MiB that a step reads and writes. ` +
        "ms is their time at the memory's bandwidth.",
    );
    const cost = [
      { title: "MiB", number: (row) => row.bytes / MIB },
      { title: "ms", number: (row) => ms(row.bytes / limits.bytes_per_second) },
    ];
    const why = { title: "why", text: (row) => row.reason };
    table(
      part,
      [
        why,
        ...cost,
        { title: "places", number: (row) => row.places, whole: true },
        { title: "explanation", text: (row) => row.explanation, wraps: true },
      ],
      fusion.reasons,
    );
    add(part, "p", "The places:");
    table(
      part,
      [
        { title: "written by", text: (row) => `${row.writer} [${row.writer_type}]` },
        { title: "read by", text: (row) => `${row.reader} [${row.reader_type}]` },
        { title: "shape", text: (row) => row.shape.join("x") },
        ...cost,
        why,
      ],
      fusion.stops,
    );
  }

  function showProfile(parent, profile) {
    for (const old of parent.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
    parent.replaceChildren();
    add(parent, "h1", profile.title);
    const step = profile.steps
      ? `The median of ${profile.steps} steps takes ${figure(ms(profile.step_s))} ms. `
      : "";
    add(
      parent,
      "p",
      `${step}${profile.kernels} kernels take ${figure(ms(profile.total_device_s))} ms.`,
    );
    const layers = section(
      parent,
      "layers",
      "Time by layer",
      "A fused kernel's time is shared among its layers.",
    );
    layerBars(
      layers,
      profile.layers.map((part) => ({ ...part, series: part.phase })),
      "ms",
    );
    showRoofline(parent, profile);
    if (profile.memory) showMemory(parent, profile);
    if (profile.fusion) showFusion(parent, profile);
    showKernels(parent, profile);
  }

  const { profiles, diff, comparison } = DATA;
  document.title = diff ? "Tandem: two profiles" : `Tandem: ${profiles[0].title}`;
  const main = add(document.body, "main");
  if (diff) {
    showDiff(main, diff, profiles, comparison);
    choice(add(main, "h2"), "Profile", ["A", "B"], 1, (index) =>
      showProfile(holder, profiles[index]),
    );
  }
  const holder = add(main, "div");
  showProfile(holder, profiles.at(-1));
})();
