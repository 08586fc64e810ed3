// What the pages share. Users' names reach the page only as text nodes, or through `plain`.

globalThis.DATA = JSON.parse(document.getElementById("data").textContent);

globalThis.Widgets = (() => {
  // From Okabe and Ito's palette, which colour-blind readers can tell apart. Its green and its
  // vermilion mean faster and slower on every page, and nothing else.
  const COLOURS = [
    "#0072b2",
    "#e69f00",
    "#56b4e9",
    "#cc79a7",
    "#332288",
    "#b8a800",
    "#444444",
    "#999999",
  ];
  const VERDICT_COLOURS = {
    faster: "#009e73",
    slower: "#d55e00",
    same: "#777777",
    undecided: "#777777",
  };
  const ROWS_AT_A_TIME = 200;

  function add(parent, tag, text = "", className = "") {
    const child = document.createElement(tag);
    child.textContent = text;
    if (className) child.className = className;
    return parent.appendChild(child);
  }

  function section(parent, id, title, explanation) {
    const part = add(parent, "section");
    part.id = id;
    add(part, "h2", title);
    add(part, "p", explanation);
    return part;
  }

  // Plotly reads some HTML tags in its labels, and templates in its hover text.
  function plain(text) {
    return String(text).replace(/[&<>%]/g, (letter) => `&#${letter.charCodeAt(0)};`);
  }

  function figure(value) {
    if (!Number.isFinite(value)) return "-";
    const size = Math.abs(value);
    if (size < 0.0005) return "0.000";
    return value.toFixed(size >= 100 ? 0 : size >= 10 ? 1 : size >= 1 ? 2 : 3);
  }

  function plot(holder, traces, layout) {
    const usual = {
      height: 380,
      margin: { t: 24, r: 16, b: 48, l: 64 },
      colorway: COLOURS,
      font: { family: "system-ui, sans-serif" },
    };
    Plotly.react(holder, traces, { ...usual, ...layout }, { responsive: true, displaylogo: false });
  }

  // Each estimate has a `value`, and a `low` and a `high` that may be unknown.
  function errorBars(estimates) {
    const reach = (from, to) => (Number.isFinite(from) && Number.isFinite(to) ? to - from : 0);
    return {
      array: estimates.map(({ value, high }) => reach(value, high)),
      arrayminus: estimates.map(({ value, low }) => reach(low, value)),
      thickness: 1.5,
      color: "#1c2430",
    };
  }

  function choice(parent, label, options, first, onChange) {
    const menu = add(add(parent, "label", label), "select");
    for (const option of options) add(menu, "option", option);
    menu.selectedIndex = first;
    menu.addEventListener("change", () => onChange(menu.selectedIndex));
  }

  function compare(a, b, direction) {
    if (typeof a === "string") return direction * (Number(a > b) - Number(a < b));
    // What is unknown comes last in both directions.
    if (!Number.isFinite(a) || !Number.isFinite(b)) return Number.isFinite(b) - Number.isFinite(a);
    return direction * (a - b);
  }

  function addRow(body, columns, row) {
    const line = add(body, "tr");
    for (const { text, number, whole, link, wraps } of columns) {
      const cell = add(line, "td", "", number ? "number" : "");
      const content = number ? (whole ? String : figure)(number(row)) : text(row);
      cell.title = content;
      if (wraps) cell.style.whiteSpace = "normal";
      if (link?.(row)) add(cell, "a", content).href = link(row);
      else cell.textContent = content;
    }
  }

  // A column has a `title`, and a function of a row: `text` or `number`. Only some rows are drawn
  // at a time, so that a table of any length stays quick.
  function table(parent, columns, rows) {
    const filter = add(add(parent, "label", "Filter"), "input");
    filter.type = "search";
    const grid = add(add(parent, "div", "", "scroll"), "table");
    const head = add(add(grid, "thead"), "tr");
    const body = add(grid, "tbody");
    const footer = add(parent, "p");
    const count = add(footer, "span");
    const more = add(footer, "button", "Show more");
    const ordered = [...rows];
    let shown = ROWS_AT_A_TIME;

    function draw() {
      const wanted = filter.value.toLowerCase();
      const has = (row) => columns.some(({ text }) => text?.(row).toLowerCase().includes(wanted));
      const kept = wanted ? ordered.filter(has) : ordered;
      body.replaceChildren();
      for (const row of kept.slice(0, shown)) addRow(body, columns, row);
      count.textContent = `${Math.min(shown, kept.length)} of ${kept.length} rows `;
      more.hidden = kept.length <= shown;
    }

    for (const column of columns) {
      const cell = add(head, "th", "", column.number ? "number" : "");
      add(cell, "button", column.title).addEventListener("click", () => {
        const was = cell.getAttribute("aria-sort");
        const ascends = was ? was === "descending" : !column.number;
        for (const other of head.children) other.removeAttribute("aria-sort");
        cell.setAttribute("aria-sort", ascends ? "ascending" : "descending");
        const key = column.number ?? column.text;
        ordered.sort((a, b) => compare(key(a), key(b), ascends ? 1 : -1));
        draw();
      });
    }
    filter.hidden = filter.parentNode.hidden = rows.length < 20;
    filter.addEventListener("input", draw);
    more.addEventListener("click", () => {
      shown += ROWS_AT_A_TIME;
      draw();
    });
    draw();
  }

  return { COLOURS, VERDICT_COLOURS, add, choice, errorBars, figure, plain, plot, section, table };
})();
