// Every benchmark, with what it measures and its latest results.
"use strict";

async function benchmarksPage(view) {
  const { commits, benchmarks } = await loadCatalogue(view.machine);
  const { values } = await loadCommit(view.machine, commits.length - 1);
  const rows = benchmarks.map((benchmark) => {
    const [metric] = benchmark.metrics;
    const tracks = tracksOf(benchmark, metric);
    const latest = tracks.map((track) => values[track.id]);
    const numbers = latest.filter(isNumber);
    const failed = latest.filter((value) => value === null).length;
    const ends = numbers.length ? [Math.min(...numbers), Math.max(...numbers)] : [];
    const link = (page, text) =>
      html("a", { href: view.link(page, { benchmark: benchmark.name }) }, text);
    return {
      cells: [
        [
          link("history", breakable(benchmark.name)),
          " ",
          !benchmark.isCurrent && badge("muted", "removed"),
          html("div", { class: "muted" }, benchmark.title ?? summaryOf(benchmark)),
        ],
        tracks.length,
        [
          [...new Set(ends.map((value) => formatValue(value, metric.unit)))].join(" to "),
          " ",
          failed > 0 && badge("bad", `${failed} failing`),
          !ends.length && !failed && muted(`last at ${shortHash(commits[benchmark.latest].hash)}`),
        ],
        benchmark.sizeAxis !== null && link("sizes", "sizes"),
      ],
    };
  });
  const list = table(
    "Benchmarks",
    ["Benchmark", { number: "Cases" }, { number: "At the latest commit" }, "Chart"],
    rows,
    { class: "stacked" },
  );
  const matches = html("p", { class: "muted", role: "status" });
  const narrow = (text) => {
    const entries = [...list.querySelectorAll("tbody tr")];
    for (const row of entries)
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(text.toLowerCase());
    matches.textContent = `${entries.filter((row) => !row.hidden).length} of ${count(entries.length, "benchmark")}`;
  };
  const oninput = ({ target }) => {
    narrow(target.value);
    history.replaceState(null, "", view.changed({ search: target.value || null }));
  };
  narrow(view.get("search") ?? "");
  const search = html("input", {
    id: "search",
    type: "search",
    value: view.get("search"),
    oninput,
  });
  return {
    title: "Benchmarks",
    content: [
      heading("Benchmarks"),
      section("list", null, controls(field("Search", search), matches), list),
    ],
  };
}
