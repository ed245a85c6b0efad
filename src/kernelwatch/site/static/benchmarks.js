// Every benchmark, with what it measures and its latest results.
"use strict";

async function benchmarksPage(view) {
  const catalogue = await loadCatalogue(view.machine);
  const { benchmarks } = catalogue;
  const results = await Promise.all(
    benchmarks.map(({ latest }) => loadCommit(view.machine, latest)),
  );
  const rows = benchmarks.map((benchmark, at) =>
    benchmarkRow(view, catalogue, benchmark, results[at]),
  );
  const columns = [
    "Benchmark",
    { number: "Cases" },
    { number: "Commits" },
    { number: "Latest results" },
    "Chart",
  ];
  const list = table("Benchmarks", columns, rows, { class: "stacked" });
  const entries = [...list.querySelectorAll("tbody tr")];
  const texts = benchmarks.map((benchmark, at) => benchmarkText(benchmark, entries[at]));
  const matches = html("p", { class: "muted", role: "status" });
  const narrow = (words) => {
    entries.forEach((row, at) => {
      row.hidden = !holdsAll(texts[at], words);
      row.querySelector("a").href = view.link("history", searchedView(benchmarks[at], words));
    });
    const found = entries.filter((row) => !row.hidden).length;
    matches.textContent = `${found} of ${count(entries.length, "benchmark")}`;
  };
  narrow(searchWords(view.get("search")));
  const search = searchBox(view, "A name, a provider, a shape…", narrow);
  return {
    title: "Benchmarks",
    content: [heading("Benchmarks"), section("list", null, controls(search, matches), list)],
  };
}

function benchmarkText({ formerNames, doc, axes, metrics }, row) {
  const values = axes.flatMap((axis) =>
    distinct([...axis.labels, ...axis.listed]).map((label) => `${axis.name}=${label}`),
  );
  const [first, ...others] = row.cells;
  const shown = [...first.children, ...others].map(({ textContent }) => textContent);
  const series = metrics.map((metric) => [metric.series, metricName(metric)]);
  return searchable(shown, formerNames, doc, values, series);
}

/** The benchmark, with the metric and the parameters' values that the words give. */
function searchedView({ name, axes, metrics }, words) {
  // A bare value that several parameters have gives none of them.
  const isUnique = (label) => axes.filter(({ labels }) => labels.includes(label)).length === 1;
  const filters = axes.map((axis) => [
    `p.${axis.name}`,
    axis.labels.filter(
      (label) => mentionOf(words, axis.name, label) >= (isUnique(label) ? BARE : NAMED),
    ),
  ]);
  const textOf = (metric) => searchable(metric.series, metricName(metric));
  // Of equals the first counts, which is the benchmark's own.
  const [metric] = sortedBy(metrics, (each) => [
    -words.filter((word) => /^\D{3}/.test(word) && textOf(each).includes(word)).length,
  ]);
  const derived = metric === metrics[0] ? null : metric.key;
  return { benchmark: name, metric: derived, ...Object.fromEntries(filters) };
}

function benchmarkRow(view, catalogue, benchmark, { values }) {
  const { commits } = catalogue;
  const [metric] = benchmark.metrics;
  const tracks = tracksOf(benchmark, metric);
  const latest = tracks.map((track) => values[track.id]);
  const numbers = latest.filter(isNumber).sort((a, b) => a - b);
  const failed = latest.filter((value) => value === null).length;
  const ends = numbers.length ? [numbers[0], numbers.at(-1)] : [];
  const followed = tracks.filter((track) => resultCount(catalogue, track) > 1).length;
  const link = (page, text) =>
    html("a", { href: view.link(page, { benchmark: benchmark.name }) }, text);
  const providers = benchmark.axes[benchmark.providerAxis]?.labels ?? [];
  return {
    cells: [
      [
        link("history", breakable(benchmark.name)),
        " ",
        !benchmark.isCurrent && badge("muted", "removed"),
        html("div", { class: "muted" }, benchmark.title ?? summaryOf(benchmark)),
        providers.length > 0 && html("div", { class: "muted small" }, providers.join(" · ")),
      ],
      tracks.length,
      [
        resultCount(catalogue, benchmark).toLocaleString("en"),
        followed > 0 && followed < tracks.length && muted(` for ${count(followed, "case")}`),
      ],
      [
        distinct(ends.map((value) => formatValue(value, metric.unit))).join(" to "),
        failed > 0 && [" ", badge("bad", `${failed} failing`)],
        benchmark.latest < commits.length - 1 &&
          muted(` at ${shortHash(commits[benchmark.latest].hash)}`),
      ],
      benchmark.sizeAxis !== null && link("sizes", "sizes"),
    ],
  };
}
