// The pointer on a time axis: it reads all the charts at one time, zooms them by a drag, and opens incidents.
"use strict";

(() => {
  const NEAR_PX = 5; // an incident this close counts as under the pointer, and a shorter drag as a click
  const DOUBLE_CLICK_MS = 350;
  let hovered, latest, drag, dragged, opening;

  const groupOf = (event) => event.target.closest?.("[data-axis] .chart")?.closest("[data-axis]");

  // Where the pointer is among a group's charts: in pixels from its left, and as a time.
  function place(group, event) {
    const box = group.getBoundingClientRect();
    const [first, last] = charts.axisOf(group).range;
    const width = box.width - TIME_MARGIN.l - TIME_MARGIN.r;
    const share = Math.min(Math.max((event.clientX - box.left - TIME_MARGIN.l) / width, 0), 1);
    const near = ((last - first) * NEAR_PX) / width;
    return { x: TIME_MARGIN.l + share * width, time: first + share * (last - first), near };
  }

  // The nearest. Of several that overlap there, the shortest, since the others can be reached elsewhere.
  function incidentAt(group, { time, near }) {
    const distance = ({ start, end }) => Math.max(start - time, time - end, 0);
    const close = charts.dataOf(group).incidents.filter((each) => distance(each) <= near);
    return close.sort((a, b) => distance(a) - distance(b) || a.end - a.start - (b.end - b.start))[0];
  }

  function reading(chart, time) {
    const values = chart.seen ?? chart.chi2;
    const away = (i) => (values[i] === null ? Infinity : Math.abs(chart.time[i] - time));
    const row = chart.time.reduce((best, _, i) => (away(i) < away(best) ? i : best), 0);
    const outsideRows = time < chart.time[0] || time > chart.time.at(-1);
    const inGap = values[time > chart.time[row] ? row + 1 : row - 1] === null;
    return { row, away: away(row), missing: outsideRows || inGap };
  }

  function describe(chart, { time, near }) {
    const { row, away, missing } = reading(chart, time);
    if (missing && away > near) return "no value";
    const digits = { maximumSignificantDigits: (chart.digits ?? 5) - 1 };
    const text = (name) => chart[name][row]?.toLocaleString("en-US", digits) ?? "-";
    if (chart.kind === "scores") return `chi2 ${text("chi2")} · envelope ${text("envelope")} · page_at ${text("page_at")}`;
    if (chart.expected[row] === null) return `seen ${text("seen")}`;
    return `seen ${text("seen")} · expected ${text("expected")} (${text("low")} to ${text("high")})`;
  }

  function show(group, at) {
    const [cursor, incident] = [group.querySelector(".cursor"), incidentAt(group, at)];
    const from = drag?.x ?? at.x;
    cursor.hidden = false;
    Object.assign(cursor.style, { left: `${Math.min(from, at.x)}px`, width: `${Math.abs(at.x - from)}px` });
    document.body.classList.toggle("on-incident", !!incident?.link);
    for (const figure of group.querySelectorAll("figure")) {
      const chart = charts.dataOf(figure.querySelector(".chart"));
      const when = `${utc(Math.round(at.time / 1000) * 1000).slice(0, 19)} UTC${incident ? ` · ${incident.name}` : ""}`;
      figure.querySelector("output").textContent = chart.kind === "axis" ? when : describe(chart, at);
    }
  }

  function leave() {
    if (!hovered) return;
    hovered.querySelector(".cursor").hidden = true;
    for (const output of hovered.querySelectorAll("output")) output.textContent = "";
    hovered = undefined;
  }

  function zoom(group, range) {
    if (!("fetches" in group.dataset)) return charts.zoom(group, range);
    const [since, until] = range?.map((ms) => new Date(ms).toISOString()) ?? [];
    // A drag to the right edge of a range that follows the newest row goes on following it.
    const toEdge = range?.[1] >= charts.axisOf(group).range[1];
    document.dispatchEvent(new CustomEvent("zoom", { detail: { since, until, toEdge } }));
  }

  function follow(event) {
    const group = drag?.group ?? event.target.closest?.("[data-axis]");
    if (group !== hovered) leave();
    latest = event;
    if ((hovered = group)) show(group, place(group, event));
  }

  document.addEventListener("pointermove", follow);
  // New rows move the charts under a pointer that rests.
  document.addEventListener("redraw", () => hovered?.isConnected && show(hovered, place(hovered, latest)));
  document.addEventListener("pointerdown", (event) => {
    const group = groupOf(event);
    drag = group && !event.button ? { group, ...place(group, event) } : undefined;
    follow(event);
  });
  document.addEventListener("pointerup", (event) => {
    const [from, to] = [drag, drag && place(drag.group, event)];
    drag = undefined;
    dragged = from && Math.abs(to.x - from.x) > NEAR_PX;
    if (!dragged) return;
    leave();
    zoom(from.group, [from.time, to.time].sort((a, b) => a - b));
  });
  document.addEventListener("pointercancel", () => {
    drag = undefined;
    leave();
  });
  document.addEventListener("click", (event) => {
    const group = groupOf(event);
    const link = group && !dragged && incidentAt(group, place(group, event))?.link;
    clearTimeout(opening);
    // It waits, in case the click is the first of two.
    if (link && link !== location.pathname && event.detail < 2) opening = setTimeout(() => location.assign(link), DOUBLE_CLICK_MS);
  });
  document.addEventListener("dblclick", (event) => groupOf(event) && zoom(groupOf(event), undefined));
})();
