// Turns the data of charts.py into Plotly's traces and layouts, with a function for each kind of chart.
"use strict";

// Charts over time have fixed margins, so that one time lies at the same place in all of them.
const TIME_MARGIN = { l: 48, r: 8 };

const utc = (ms) => new Date(ms).toISOString().slice(0, -1).replace("T", " ");

const figures = (() => {
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  // Plotly reads tags in a name.
  const plain = (text) => text.replace(/[&<>%$]/g, (char) => `&#${char.charCodeAt(0)};`);
  const axis = (more) => ({ gridcolor: colour("rule"), zeroline: false, fixedrange: true, ...more });
  const titled = (text, more) => axis({ title: { text, standoff: 8 }, automargin: true, ...more });
  const line = (name, more) => ({ color: colour(name), width: 1.5, ...more });
  const extent = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
  const inView = (chart, { range: [first, last] }, ...lines) =>
    lines.flatMap((values) => values.filter((value, i) => value !== null && chart.time[i] >= first && chart.time[i] <= last));

  // Times go to Plotly as text, since it would put a number into the browser's own time zone.
  const times = ({ range }, width, more) =>
    axis({ type: "date", range: range.map(utc), nticks: Math.max(4, Math.round(width / 100)), tickangle: 0, ...more });

  function overTime(shared, width, yaxis) {
    return {
      margin: { ...TIME_MARGIN, t: 6, b: 6 },
      xaxis: times(shared, width, { showticklabels: false }),
      yaxis: axis({ tickfont: { size: 11 }, ticklabelstandoff: 3, ...yaxis }),
    };
  }

  // One trace for all of them. The outline keeps an incident visible when it is narrower than a pixel.
  const incidents = (shared, [bottom, top]) => ({
    x: shared.incidents.flatMap(({ start, end }) => [...[start, start, end, end].map(utc), null]),
    y: shared.incidents.flatMap(() => [bottom, top, top, bottom, null]),
    mode: "lines",
    fill: "toself",
    fillcolor: colour("incident"),
    line: line("incident"),
    name: "incidents",
  });

  // A row with a gap on both sides has no line to lie on, so it gets a dot.
  function readings(x, y, name) {
    const size = y.map((_, i) => ((y[i - 1] ?? y[i + 1] ?? null) === null ? 4 : 0));
    const marker = { color: colour("accent"), line: { width: 0 }, opacity: 1, size };
    const alone = size.some((own, i) => own && y[i] !== null);
    return { x, y, name, marker, mode: alone ? "lines+markers" : "lines", line: line("accent", { width: 1.25 }) };
  }

  function outside(x, y, isOutside) {
    const odd = (values) => values.filter((_, i) => y[i] !== null && isOutside(i));
    return { x: odd(x), y: odd(y), name: "outside", mode: "markers", marker: { color: colour("red"), size: 4 } };
  }

  // All the readings, and the band where it is not at its widest: that would flatten them.
  function worthShowing(chart, shared) {
    const [low, high] = [chart.low, chart.high].map((edge) => inView(chart, shared, edge).sort((a, b) => a - b));
    const edges = low.length ? [low[Math.floor(low.length * 0.1)], high[Math.floor(high.length * 0.9)]] : [];
    const known = [...inView(chart, shared, chart.seen), ...edges];
    return known.length ? extent(known) : [0, 1];
  }

  // A closed shape for each run of rows that have a band.
  function band(x, low, high) {
    const runs = [[]];
    x.forEach((_, i) => (low[i] === null || high[i] === null ? runs.push([]) : runs.at(-1).push(i)));
    const outline = (out, back) =>
      runs.filter((run) => run.length).flatMap((run) => [...run.map((i) => out[i]), ...run.map((i) => back[i]).reverse(), null]);
    return { x: outline(x, x), y: outline(high, low), name: "band", mode: "none", fill: "toself", fillcolor: colour("band") };
  }

  return {
    colour,

    axis(_, shared, width) {
      const x = shared.refits.map(utc);
      const marker = { symbol: "line-ns", size: 7, line: line("green", { width: 2 }) };
      const layout = {
        margin: { ...TIME_MARGIN, t: 34, b: 0 },
        xaxis: times(shared, width, { side: "top", tickfont: { size: 11 } }),
        yaxis: axis({ visible: false, range: [-1, 1] }),
      };
      return [[{ x, y: x.map(() => 0), name: "refits", mode: "markers", marker }], layout];
    },

    scores(chart, shared, width) {
      const x = chart.time.map(utc);
      // A score far from the limits is drawn at the edge, so that the two limits stay apart.
      const limits = extent([...chart.envelope, ...chart.page_at].filter(Boolean));
      const [least, highest] = extent(inView(chart, shared, chart.chi2, chart.envelope, chart.page_at).concat(1));
      const most = limits[1] > 0 ? Math.min(highest, limits[1] * 50) : highest;
      const floor = Math.max(least, Math.min(most, limits[0]) / 30);
      const y = chart.chi2.map((value) => (value === null ? null : Math.min(Math.max(value, floor), most)));
      const range = [floor / 1.1, most * 1.4];
      const limit = (name, tone, dash) => ({ x, y: chart[name], name, mode: "lines", line: line(tone, { dash, shape: "hv", width: 1.25 }) });
      const traces = [
        incidents(shared, range),
        limit("envelope", "amber", "dash"),
        limit("page_at", "red", "dot"),
        readings(x, y, "chi2"),
        outside(x, y, (i) => chart.chi2[i] > (chart.envelope[i] ?? Infinity)),
      ];
      const dtick = Math.ceil(Math.log10(most / floor) / 5) || 1;
      return [traces, overTime(shared, width, { type: "log", range: range.map(Math.log10), dtick })];
    },

    feature(chart, shared, width) {
      const x = chart.time.map(utc);
      const [least, most] = worthShowing(chart, shared);
      const size = Math.max(Math.abs(least), Math.abs(most));
      const room = (most - least || size || 1) / 10;
      const range = [least - room, most + room];
      const traces = [
        incidents(shared, range),
        band(x, chart.low, chart.high),
        { x, y: chart.expected, name: "expected", mode: "lines", line: line("expected", { width: 1 }) },
        readings(x, chart.seen, "seen"),
        outside(x, chart.seen, (i) => chart.seen[i] > (chart.high[i] ?? Infinity) || chart.seen[i] < (chart.low[i] ?? -Infinity)),
      ];
      // Labels with many digits do not fit into the margin.
      const ticklabelposition = size / room > 10000 ? "inside top" : "outside";
      return [traces, overTime(shared, width, { range, nticks: 5, ticklabelposition, exponentformat: "SI" })];
    },

    quantiles(chart) {
      const edge = { x: chart.expected, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
      const color = chart.seen.map((value, i) => colour(value > chart.high[i] ? "red" : "accent"));
      const traces = [
        { ...edge, y: chart.low },
        { ...edge, y: chart.high, fill: "tonexty", fillcolor: colour("band") },
        { ...edge, y: chart.line, line: line("quiet", { width: 1 }) },
        { x: chart.expected, y: chart.seen, mode: "markers", marker: { color, size: 5 }, hoverinfo: "x+y" },
      ];
      // A few far rows would flatten the envelope, so the scale is then logarithmic.
      const far = extent(chart.seen)[1] > 4 * extent(chart.high)[1];
      const range = [extent(chart.seen.filter((value) => value > 0))[0], extent(chart.seen)[1] * 1.3].map(Math.log10);
      range[0] = Math.max(range[0], Math.log10(extent(chart.high)[1] / 100));
      if (far) for (const trace of traces) trace.y = trace.y.map((value) => Math.max(value, 10 ** range[0]));
      const yaxis = far ? titled("held-out distance (log scale)", { type: "log", range, dtick: 1 }) : titled("held-out distance");
      return [traces, { xaxis: titled("chi-square quantile"), yaxis }];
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
        xaxis: titled("first direction"),
        yaxis: titled(chart.flat ? "order in time" : "second direction", { showticklabels: !chart.flat }),
      };
      return [traces, layout];
    },
  };
})();
