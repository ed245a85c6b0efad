// Draws the page that the address names, and draws it again when the address changes.
"use strict";

// A page gives `{title, content}`, and may add `draw`, which runs once the content is in place.
const PAGES = new Map([
  ["overview", ["Overview", overviewPage]],
  ["benchmarks", ["Benchmarks", benchmarksPage]],
  ["history", ["History", historyPage]],
  ["sizes", ["Sizes", sizesPage]],
  ["compare", ["Compare", comparePage]],
]);

let shownPage = null;
let drawing = Promise.resolve();

function headerOf(view) {
  const { site, machine } = view;
  const name = html("strong", {}, site.project);
  if (!machine) return [name];
  const links = [...PAGES].map(([page, [title]]) => {
    const isPair = [page, view.page].every((each) => ["history", "sizes"].includes(each));
    const href = view.link(page, { benchmark: isPair ? view.get("benchmark") : null });
    return html(
      "a",
      { id: `to-${page}`, href, "aria-current": page === view.page && "page" },
      title,
    );
  });
  const options = site.machines.map((each) => [machineKey(each), machineKey(each)]);
  const machines =
    options.length > 1 ? [setting(view, "machine", "Machine", options, machineKey(machine))] : [];
  return [name, html("nav", { "aria-label": "Pages" }, links), ...machines];
}

function messagePage(title, ...content) {
  return { title, content: [heading(title), content] };
}

async function pageOf(view) {
  if (!view.machine) {
    return messagePage(
      "No results yet",
      notice("Measure a commit with ", html("code", {}, "asv run"), ", then publish again."),
      problemsSection(view.site),
    );
  }
  if (!PAGES.has(view.page)) {
    return messagePage(
      "No such page",
      notice(
        "It may be one of ",
        html("a", { href: `asv.html${location.hash}` }, "asv's own pages"),
        ".",
      ),
    );
  }
  view.pin("machine", machineKey(view.machine));
  return PAGES.get(view.page)[1](view);
}

async function showPage(main) {
  const site = await load("site.js");
  const view = new View(site);
  const page = await pageOf(view);
  // The address has moved on, and its own drawing is next in line.
  if (view.isOutdated) return;
  const focused = document.activeElement.id;
  const scrolled = scrollY;
  for (const chart of main.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
  document.title = `${page.title} · ${site.project}`;
  document.querySelector("header").replaceChildren(...headerOf(view));
  document.getElementById("published").textContent =
    `Published ${formatAge(site.published)} by kernelwatch.`;
  document.getElementById("announcement").textContent = page.announcement ?? "";
  main.replaceChildren();
  fill(main, {}, [
    view.unknown.length > 0 && notice(`This page has no ${view.unknown.join(", ")}.`),
    page.content,
  ]);

  const isNewPage = shownPage !== null && shownPage !== view.page;
  document.getElementById(isNewPage ? "title" : focused)?.focus({ preventScroll: true });
  scrollTo(0, isNewPage ? 0 : scrolled);
  shownPage = view.page;
  if (site.hasCharts) await page.draw?.();
  else
    document
      .getElementById("chart")
      ?.replaceWith(notice("This site was published without Plotly, so it has no charts."));
  main.dataset.shows = view.address;
}

function redraw() {
  const main = document.querySelector("main");
  main.setAttribute("aria-busy", "true");
  drawing = drawing
    .then(() => showPage(main))
    .catch((error) => {
      main.replaceChildren(heading("This page could not be drawn"), notice(error.message));
      console.error(error);
    })
    .finally(() => main.setAttribute("aria-busy", "false"));
}

addEventListener("hashchange", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
redraw();
