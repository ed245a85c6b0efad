// The pages, and the scripts that each of them needs.
"use strict";

const CASE_SCRIPTS = ["cases", "filters", "csv"];
const CHART_SCRIPTS = [...CASE_SCRIPTS, "about", "lines", "axes", "chart"];
const SWEEP_SCRIPTS = [...CHART_SCRIPTS, "sweep", "sweep_chart", "limits"];
const VERDICT_SCRIPTS = ["records", "judge", "intervals", "comparison"];

/**
 * `build` takes a View and gives `{title, content}`. It may add an `announcement`, and a `chart`
 * function that fills the element of that id once Plotly is there.
 */
const PAGES = new Map(
  Object.entries({
    overview: { tab: "Overview", scripts: ["findings", "work"], build: (v) => overviewPage(v) },
    regression: {
      under: "overview",
      scripts: [
        ...["cases", ...VERDICT_SCRIPTS, "workloads"],
        ...["findings", "work", "commands", "triage", "kernels"],
      ],
      build: (v) => regressionPage(v),
    },
    peers: {
      tab: "Peers",
      scripts: [...CASE_SCRIPTS, ...VERDICT_SCRIPTS, "standings"],
      build: (v) => peersPage(v),
    },
    benchmarks: { tab: "Benchmarks", scripts: ["cases", "about"], build: (v) => benchmarksPage(v) },
    history: {
      tab: "History",
      scripts: [
        ...CHART_SCRIPTS,
        ...["findings", "records", "evidence", "commands", "marks"],
        ...["history_chart", "history_point", "history_events"],
      ],
      build: (v) => historyPage(v),
    },
    sizes: {
      tab: "Sizes",
      scripts: [...SWEEP_SCRIPTS, ...VERDICT_SCRIPTS, "standings", "speedup", "evidence"],
      build: (v) => sizesPage(v),
    },
    gpus: { tab: "GPUs", scripts: SWEEP_SCRIPTS, build: (v) => gpusPage(v) },
    compare: {
      tab: "Compare",
      scripts: [
        ...CASE_SCRIPTS,
        ...VERDICT_SCRIPTS,
        ...["evidence", "marks", "digests", "compare_rows", "workloads"],
      ],
      build: (v) => comparePage(v),
    },
  }),
);

const loadScripts = (page) =>
  Promise.all([page, ...PAGES.get(page).scripts].map((name) => load(`${name}.js`)));

const messagePage = (title, ...content) => ({ title, content: [heading(title), content] });

function headerOf(view) {
  const { site, machine } = view;
  const name = html("strong", {}, site.project);
  if (!machine) return [name];
  const hasSeveral = site.machines.length > 1;
  const current = PAGES.get(view.page)?.under ?? view.page;
  const links = [...PAGES]
    .filter(([page, { tab }]) => tab && (page !== "gpus" || hasSeveral || page === current))
    .map(([page, { tab }]) => {
      const isAlike = [page, current].every((each) => ["history", "sizes", "gpus"].includes(each));
      const href = view.link(page, { benchmark: isAlike ? view.get("benchmark") : null });
      return html("a", { id: `to-${page}`, href, "aria-current": page === current && "page" }, tab);
    });
  // The other machine need not have measured the same commits.
  const switchTo = (key) => {
    const kept = [...view.query].filter(([name]) => /^(benchmark|metric|list)$/.test(name));
    location.hash = view.link(current, { ...Object.fromEntries(kept), machine: key });
  };
  const options = site.machines.map((each) => [machineKey(each), machineName(site, each)]);
  return [
    name,
    html("nav", { "aria-label": "Pages" }, links),
    hasSeveral &&
      current !== "gpus" &&
      picker("machine", "Machine", options, machineKey(machine), switchTo),
  ];
}

function problemsSection({ problems, problemCount }) {
  const unlisted = problemCount - problems.length;
  return (
    problemCount > 0 &&
    section(
      "problems",
      null,
      folded(
        "notes",
        `${count(problemCount, "note")} from publishing`,
        bullets(problems),
        unlisted > 0 && remark(`${unlisted} more are in its log.`),
      ),
    )
  );
}
