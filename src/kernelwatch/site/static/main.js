// Draws the page that the address names, and draws it again when the address changes.
"use strict";

let latestDrawing = null;

async function pageOf(view) {
  if (!view.machine) {
    return messagePage(
      "No results yet",
      notice("Measure a commit with ", html("code", {}, "asv run"), ", then publish again."),
      problemsSection(view.site),
    );
  }
  if (!PAGES.has(view.page)) {
    const link = html("a", { href: `asv.html${location.hash}` }, "asv's own pages");
    return messagePage("No such page", notice("It may be one of ", link, "."));
  }
  try {
    view.chooseMachine();
    await loadScripts(view.page);
    // It arrives and compiles while the page's data does. `drawChart` reports a failure.
    if (view.site.hasCharts && PAGES.get(view.page).scripts.includes("chart"))
      load("plotly.min.js").catch(() => {});
    const page = await PAGES.get(view.page).build(view);
    view.pin("machine", machineKey(view.machine));
    return page;
  } catch (error) {
    if (!(error instanceof Gone)) throw error;
    view.forgetPins();
    const href = error.instead ?? view.changed(without(...error.names));
    return messagePage(
      "What this link shows is gone",
      notice(error.message),
      html("p", {}, html("a", { id: "instead", href }, "Open the page without it")),
    );
  }
}

function show(main, view, page) {
  const { site } = view;
  view.replace();
  leavePlace();
  const focused = document.activeElement.id;
  for (const chart of main.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
  document.title = `${page.title} · ${site.project}`;
  refill(document.querySelector("header"), headerOf(view));
  refill(
    document.getElementById("published"),
    `Published ${formatAge(site.published)} by kernelwatch.`,
  );
  refill(document.getElementById("announcement"), page.announcement);
  refill(
    main,
    view.notes.map((text) => notice(text)),
    page.content,
  );
  takePlace(view.page, focused);
}

async function drawChart(site, page, isOutdated) {
  const chart = document.getElementById("chart");
  if (!chart) return;
  if (!site.hasCharts) {
    chart.replaceWith(notice("This site was published without Plotly, so it has no charts."));
    return;
  }
  try {
    await load("plotly.min.js");
  } catch (error) {
    chart.replaceWith(notice(error.message));
    return;
  }
  if (isOutdated()) return;
  chart.replaceChildren();
  await page.chart(chart);
}

/** A drawing that a later one overtakes just stops, so no page waits for another's files. */
async function redraw() {
  const main = document.querySelector("main");
  const drawing = (latestDrawing = {});
  let view = null;
  const isOutdated = () => drawing !== latestDrawing || view?.isOutdated;
  const address = location.hash;
  main.setAttribute("aria-busy", "true");
  main.classList.add("waiting");
  try {
    view = new View(await load("site.js"), address);
    const page = await pageOf(view);
    if (isOutdated()) return;
    show(main, view, page);
    main.classList.remove("waiting");
    await drawChart(view.site, page, isOutdated);
  } catch (error) {
    if (isOutdated()) return;
    refill(main, heading("This page could not be drawn"), notice(error.message));
    console.error(error);
  }
  if (isOutdated()) return;
  main.classList.remove("waiting");
  main.dataset.shows = location.hash;
  main.setAttribute("aria-busy", "false");
}

addEventListener("hashchange", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
// A chart's labels are laid out for its width.
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  const width = innerWidth;
  setTimeout(() => {
    if (width !== innerWidth || width === drawnWidth) return;
    drawnWidth = width;
    if (document.getElementById("chart")) redraw();
  }, 200);
});
redraw();
