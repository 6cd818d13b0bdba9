// Draws each element that has `data-chart` while it is in view, and again when its data, size or colours change.
"use strict";

const charts = (() => {
  const libraryUrl = document.currentScript.dataset.library;
  const [drawn, parsed, zooms] = [new WeakMap(), new WeakMap(), new WeakMap()];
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

  // The data of a chart or of a time axis.
  function dataOf(element) {
    const text = element.dataset.chart ?? element.dataset.axis;
    if (parsed.get(element)?.text !== text) parsed.set(element, { text, data: JSON.parse(text) });
    return parsed.get(element).data;
  }

  const axisOf = (group) => ({ ...dataOf(group), range: zooms.get(group) ?? dataOf(group).range });

  async function draw(element) {
    await library();
    const { colour } = figures;
    const [group, width] = [element.closest("[data-axis]"), element.clientWidth];
    const state = [element.dataset.chart, group?.dataset.axis, zooms.get(group), width, colour("text")].join();
    if (!element.isConnected || drawn.get(element) === state) return;
    drawn.set(element, state);
    const chart = dataOf(element);
    const [traces, layout] = figures[chart.kind](chart, group && axisOf(group), width);
    const common = {
      width,
      height: element.clientHeight,
      margin: { l: 44, r: 12, t: 8, b: 24 },
      font: { family: getComputedStyle(element).fontFamily, size: 12, color: colour("quiet") },
      hoverlabel: { bgcolor: colour("page"), bordercolor: colour("edge"), font: { color: colour("text") }, namelength: -1 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      showlegend: false,
      dragmode: false, // a finger has to scroll the page
    };
    // On a time axis, pointer.js does the hovering and zooming for all the charts together.
    await Plotly.react(element, traces, { ...common, ...layout }, { displayModeBar: false, showTips: false, staticPlot: !!group });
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

  function redraw() {
    all().forEach((element) => inView.observe(element));
    document.dispatchEvent(new Event("redraw"));
  }

  // Shows a part of the rows that the page already has. Without a range, it shows them all again.
  function zoom(group, range) {
    zooms.set(group, range);
    redraw();
  }

  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  addEventListener("resize", redraw);
  addEventListener("beforeprint", () => all().forEach(draw));
  redraw();
  return { redraw, zoom, dataOf, axisOf };
})();
