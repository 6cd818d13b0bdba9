// Keeps the page up to date, and sends feedback. The server writes all the HTML.
"use strict";

(() => {
  const EVERY_MS = 3000;
  const PATIENCE_MS = 20000;
  const TYPING_MS = 250;
  const DOUBLE_CLICK_MS = 500;
  const [main, stale, toast] = ["main", "stale", "toast"].map((id) => document.getElementById(id));
  let timer, toastTimer, typingTimer, pressed, sending, clicked;
  let asked = 0;
  let updated = new Date();

  // A chart's id is its place in the page, which may change while the chart stays.
  const key = (node) => `${node.nodeName} ${node.dataset?.chart ? "chart" : (node.id ?? "")} ${node.dataset?.key ?? ""}`;
  // A URL may hold the login, and fetch refuses those.
  const request = (path, options) => fetch(location.origin + path, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });

  // Changes only what differs, so that focus, typed text and drawn charts stay.
  function patch(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
      return;
    }
    if ("own" in fresh.dataset) return; // a script fills it
    if (fresh.dataset.chart) {
      old.dataset.chart = fresh.dataset.chart;
      old.id = fresh.id;
      return;
    }
    if (old.nodeName !== "DETAILS") {
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    const spare = new Map();
    for (const node of old.childNodes) spare.get(key(node))?.push(node) ?? spare.set(key(node), [node]);
    const pairs = [...fresh.childNodes].map((node) => [spare.get(key(node))?.shift(), node]);
    for (const node of [...spare.values()].flat()) {
      node.querySelectorAll?.(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
      node.remove();
    }
    pairs.forEach(([kept, node], place) => {
      if (kept) patch(kept, node);
      const there = old.childNodes[place] ?? null;
      // Moving an element takes its focus away; what stands in its way moves instead.
      if (kept?.contains(document.activeElement)) while (old.childNodes[place] !== kept) old.append(old.childNodes[place]);
      else if (there !== (kept ?? node)) old.insertBefore(kept ?? node, there);
    });
  }

  async function refresh(forced = true) {
    clearTimeout(timer);
    const [mine, began] = [++asked, performance.now()];
    try {
      const answer = await request(location.pathname + location.search);
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      if (mine !== asked) return;
      if (answer.status >= 500 || !page.getElementById("main")) {
        throw new Error(page.getElementById("problem")?.textContent ?? `the answer was ${answer.status}`);
      }
      // Not while a range is being dragged, a button pressed or a text selected.
      if (forced || !(pressed || main.contains(getSelection().anchorNode) && !getSelection().isCollapsed)) {
        patch(main, page.getElementById("main"));
        document.title = page.title;
        charts.redraw();
      }
      stale.hidden = true;
      updated = new Date();
    } catch (error) {
      if (mine !== asked) return;
      const why = error.name === "Error" ? error.message : "oddwatch is not answering";
      const text = `Not live since ${updated.toISOString().slice(11, 19)} UTC: ${why}.`;
      if (stale.textContent !== text) stale.textContent = text;
      stale.hidden = false;
    }
    later(5 * (performance.now() - began)); // a slow page must not keep the daemon from its rows
  }

  function later(atLeast = 0) {
    timer = setTimeout(() => document.hidden || refresh(false), Math.min(Math.max(EVERY_MS, atLeast), PATIENCE_MS));
  }

  function say(text, failed, undoId) {
    toast.replaceChildren(Object.assign(document.createElement("span"), { textContent: text }));
    if (undoId) {
      const button = Object.assign(document.createElement("button"), { textContent: "Undo" });
      button.dataset.undo = undoId;
      toast.append(button);
    }
    toast.classList.toggle("failed", failed);
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => toast.replaceChildren(), 12000);
  }

  async function send(path, options, done) {
    if (sending) return;
    sending = true;
    try {
      const answer = await request(document.body.dataset.feedback + path, options);
      const result = await answer.json();
      if (answer.ok) say(done, false, result.state === "active" && result.id);
      else say(`Not saved: ${result.error}`, true);
    } catch {
      say("oddwatch did not answer, so this may not be saved.", true);
    }
    await refresh();
    sending = false;
  }

  function go(url) {
    history.pushState(null, "", url);
    refresh();
  }

  function search(form) {
    clearTimeout(typingTimer);
    history.replaceState(null, "", `?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
    refresh();
  }

  // The page changes under the first click of two, so the second may land on another button.
  document.addEventListener("click", (event) => {
    if (!event.detail || !event.target.closest("button")) return; // a key press has no detail
    const near = clicked && Math.hypot(event.clientX - clicked.clientX, event.clientY - clicked.clientY) < 10;
    const again = event.detail > 1 || (near && event.timeStamp - clicked.timeStamp < DOUBLE_CLICK_MS);
    clicked = event;
    if (again) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, true);
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.matches("[data-done], [data-here]")) return;
    event.preventDefault();
    if (!form.dataset.done) return search(form);
    const body = JSON.stringify(Object.fromEntries(new FormData(form)));
    send("", { method: "POST", headers: { "Content-Type": "application/json" }, body }, form.dataset.done);
  });
  document.addEventListener("click", (event) => {
    const [undo, here] = ["[data-undo]", "a[data-here]"].map((selector) => event.target.closest(selector));
    if (undo) send(`/${undo.dataset.undo}`, { method: "DELETE" }, "Undone.");
    if (here && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      go(here.getAttribute("href"));
      if (here.closest(".pages")) here.closest("section").scrollIntoView();
    }
  });
  document.addEventListener("input", ({ target: { form } }) => {
    clearTimeout(typingTimer);
    if (form?.matches("[data-here]")) typingTimer = setTimeout(search, TYPING_MS, form);
  });
  document.addEventListener("zoom", ({ detail: { since, until, toEdge } }) => {
    const query = new URLSearchParams(location.search);
    const follows = toEdge && !query.get("until");
    for (const name of ["last", "since", "until", "skip"]) query.delete(name);
    query.set(since ? "since" : "last", since ?? "all");
    if (until && !follows) query.set("until", until);
    go(`?${query}`);
  });
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  addEventListener("popstate", () => refresh());
  addEventListener("pointerdown", () => (pressed = true), true);
  for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(name, () => (pressed = false));
  later();
})();
