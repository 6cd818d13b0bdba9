// Draws each element that has `data-chart`, as it comes into view. charts.py makes that data.
"use strict";

const drawCharts = (() => {
  const libraryUrl = document.currentScript.dataset.library;
  const touch = matchMedia("(pointer: coarse)").matches;
  const drawn = new WeakMap();
  let loading;

  // The library is large, so a page shows its text first, and one without charts never loads it.
  const library = () =>
    (loading ??= new Promise((resolve, reject) => {
      if (window.Plotly) return resolve();
      const onerror = (error) => {
        loading = undefined;
        reject(error);
      };
      document.head.append(Object.assign(document.createElement("script"), { src: libraryUrl, onload: resolve, onerror }));
    }));

  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  // Plotly reads tags in a name, and would put a number into the browser's own time zone.
  const plain = (text) => text.replace(/[&<>%$]/g, (char) => `&#${char.charCodeAt(0)};`);
  const utc = (ms) => (ms === null ? null : new Date(ms).toISOString().slice(0, -1).replace("T", " "));
  const axis = (more) => ({ gridcolor: colour("rule"), zeroline: false, automargin: true, fixedrange: true, ...more });
  const title = (text) => ({ text, standoff: 8 });
  const upright = { xref: "x", yref: "paper", y0: 0, y1: 1, layer: "below" };
  const line = (name, more) => ({ color: colour(name), width: 1.5, ...more });

  function overTime(chart, yaxis) {
    return {
      hovermode: "x",
      xaxis: axis({
        type: "date",
        range: chart.range.map(utc),
        fixedrange: touch,
        showgrid: false,
        tickangle: 0,
        hoverformat: "%Y-%m-%d %H:%M:%S",
      }),
      yaxis: axis(yaxis),
      // The outline keeps an incident visible when it is narrower than a pixel.
      shapes: chart.incidents.map(({ start, end }) => (
        { ...upright, type: "rect", x0: utc(start), x1: utc(end), fillcolor: colour("band"), line: line("band") }
      )),
    };
  }

  // A row with a gap on both sides has no line to lie on.
  const dots = (values) => ({
    color: colour("accent"),
    line: { width: 0 },
    opacity: 1,
    size: values.map((_, i) => ((values[i - 1] ?? values[i + 1] ?? null) === null ? 4 : 0)),
  });
  const series = (x, y) => {
    const marker = dots(y);
    return { x, y, marker, mode: marker.size.includes(4) ? "lines+markers" : "lines", line: line("accent") };
  };

  const figures = {
    scores(chart) {
      const x = chart.time.map(utc);
      const known = [...chart.chi2, ...chart.limit].filter((value) => value > 0);
      const top = Math.max(1, ...known);
      const floor = Math.max(Math.min(top, ...known), Math.min(top, ...chart.limit.filter(Boolean)) / 50);
      const y = chart.chi2.map((value) => (value === null ? null : Math.max(value, floor)));
      const range = [Math.log10(floor) - 0.05, Math.log10(top) + 0.15];
      const layout = overTime(chart, { type: "log", range, dtick: top / floor > 1e6 ? null : top / floor > 60 ? 1 : "D2" });
      layout.yaxis.minorloglabels = "complete";
      for (const time of chart.refits.map(utc)) {
        layout.shapes.push({ ...upright, type: "line", x0: time, x1: time, y0: 0.96, line: line("green", { width: 2 }) });
      }
      const odd = (values) => chart.odd.map((index) => values[index]);
      const traces = [
        { ...series(x, y), customdata: chart.chi2, hovertemplate: "chi2 %{customdata:,.4~r}<extra></extra>" },
        { x, y: chart.limit, mode: "lines", line: line("amber", { dash: "dash", shape: "hv" }), hoverinfo: "skip" },
        { x: odd(x), y: odd(y), mode: "markers", marker: { color: colour("red"), size: 5 }, hoverinfo: "skip" },
      ];
      return [traces, layout];
    },

    feature(chart) {
      const expected = { x: chart.range.map(utc), y: [chart.expected, chart.expected], hoverinfo: "skip" };
      const traces = [
        { ...series(chart.time.map(utc), chart.seen), hovertemplate: "%{y:,.6~r}<extra></extra>" },
        { ...expected, mode: "lines", line: line("amber", { dash: "dash" }) },
      ];
      return [traces, overTime(chart, { nticks: 5 })];
    },

    quantiles(chart) {
      const edge = { x: chart.expected, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
      const outside = chart.seen.map((value, i) => colour(value > chart.high[i] ? "red" : "accent"));
      const traces = [
        { ...edge, y: chart.low },
        { ...edge, y: chart.high, fill: "tonexty", fillcolor: colour("envelope") },
        { ...edge, y: chart.line, line: line("quiet", { width: 1 }) },
        { x: chart.expected, y: chart.seen, mode: "markers", marker: { color: outside, size: 5 }, hoverinfo: "x+y" },
      ];
      return [traces, { xaxis: axis({ title: title("chi-square quantile") }), yaxis: axis({ title: title("held-out distance") }) }];
    },

    projection(chart) {
      const symbols = ["circle", "square", "diamond", "triangle-up", "x", "cross", "star"];
      const traces = [...new Set(chart.regime)].sort().map((regime, k) => {
        const own = (values) => values.filter((_, i) => chart.regime[i] === regime);
        const marker = { size: 6, opacity: 0.8, symbol: symbols[k % symbols.length] };
        return { x: own(chart.x), y: own(chart.y), name: plain(regime), mode: "markers", marker, hoverinfo: "name" };
      });
      const layout = {
        showlegend: true,
        legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
        colorway: ["accent", "amber", "green", "violet", "red", "quiet"].map(colour),
        xaxis: axis({ title: title("first direction") }),
        yaxis: axis({ title: title(chart.flat ? "order in time" : "second direction"), showticklabels: !chart.flat }),
      };
      return [traces, layout];
    },
  };

  function listen(element) {
    let opening; // waits, in case the click is the first of two
    element.on("plotly_doubleclick", () => clearTimeout(opening));
    element.on("plotly_click", ({ points, event }) => {
      const chart = JSON.parse(element.dataset.chart);
      const time = chart.time?.[points[0].pointIndex];
      const near = chart.links ? (chart.range[1] - chart.range[0]) / 200 : 0;
      const link = chart.links?.[chart.incidents.findIndex(({ start, end }) => start - near <= time && time <= end + near)];
      clearTimeout(opening);
      if (link && link !== location.pathname && event.detail < 2) opening = setTimeout(() => location.assign(link), 350);
    });
    if (!element.classList.contains("fetches")) return;
    const zoom = (detail) => element.dispatchEvent(new CustomEvent("zoom", { bubbles: true, detail }));
    element.on("plotly_doubleclick", () => zoom(null));
    element.on("plotly_relayout", (change) => {
      const range = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      if (range.every(Boolean)) zoom(range.map((time) => time.replace(" ", "T")));
    });
  }

  async function draw(element) {
    await library();
    const state = element.dataset.chart + colour("text");
    if (!element.isConnected || drawn.get(element) === state) return;
    const fresh = !drawn.has(element);
    drawn.set(element, state);
    const chart = JSON.parse(element.dataset.chart);
    const [traces, layout] = figures[chart.kind](chart);
    const fetches = element.classList.contains("fetches");
    const common = {
      margin: { l: 44, r: 12, t: 8, b: 24 },
      font: { family: getComputedStyle(element).fontFamily, size: 12, color: colour("quiet") },
      hoverlabel: { bgcolor: colour("page"), bordercolor: colour("edge"), font: { color: colour("text") }, namelength: -1 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      showlegend: false,
      dragmode: touch ? false : "zoom", // a finger has to scroll the page
      uirevision: fetches ? undefined : "kept",
    };
    const config = { displayModeBar: false, responsive: true, showTips: false, doubleClick: fetches ? false : "reset" };
    await Plotly.react(element, traces, { ...common, ...layout }, config);
    if (fresh) listen(element);
  }

  const inView = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        inView.unobserve(target);
        draw(target);
      }
    },
    { rootMargin: "600px" },
  );
  const all = () => document.querySelectorAll("[data-chart]");
  const drawCharts = () => all().forEach((element) => inView.observe(element));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
  addEventListener("beforeprint", () => all().forEach(draw));
  drawCharts();
  return drawCharts;
})();
