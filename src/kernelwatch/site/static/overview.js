// The landing page: per machine, what needs attention and how the kernels stand.
"use strict";

const STALE_AFTER_DAYS = 3;
const COMMITS_UNFOLDED = 5;
const ROWS_UNFOLDED = 5;

const isStale = ({ overview }) =>
  Date.now() / 1000 - overview.latest.measured > STALE_AFTER_DAYS * SECONDS_PER_DAY;
const failingCount = ({ overview }) =>
  overview.failing.reduce((sum, group) => sum + group.count, 0);

function overviewPage(view) {
  const { site, machine } = view;
  const { overview } = machine;
  const recently = `the last ${count(Math.min(overview.recentCommits, overview.commitCount), "measured commit")}`;
  const single =
    overview.commitCount === 1 &&
    "Only one commit has been measured, so there is nothing to compare yet.";
  return {
    title: "Overview",
    content: [
      heading(
        machine.name,
        " ",
        muted([machine.environment, machine.branch].filter(Boolean).join(" · ")),
      ),
      site.machines.length > 1 && machinesSection(view),
      latestSection(view),
      overview.failing.length > 0 &&
        section(
          "failing",
          "Failing cases",
          overview.failing.map((group) => failingEntry(view, group)),
        ),
      section(
        "regressions",
        "Open regressions",
        changeList(view, overview.regressions, ["bad", "worse"], single || "None."),
        !single &&
          overview.isShort &&
          remark(
            "With so few commits, each result is compared with the one before, and a change stays suspected.",
          ),
      ),
      standingsSection(view),
      !single &&
        section(
          "improvements",
          "Recent improvements",
          changeList(view, overview.improvements, ["good", "better"], `None in ${recently}.`),
        ),
      overview.machineChanges.length > 0 &&
        section(
          "machine-changes",
          "Moved with the machine",
          changeList(view, overview.machineChanges, ["muted", "machine"]),
        ),
      problemsSection(site),
    ],
  };
}

function machinesSection(view) {
  const rows = view.site.machines.map((machine) => {
    const { latest, regressions } = machine.overview;
    const link = {
      href: view.link("overview", { machine: machineKey(machine) }),
      "aria-current": machine === view.machine && "true",
    };
    return {
      class: machine === view.machine && "chosen",
      cells: [
        html("a", link, machineKey(machine)),
        commitLink(view.site, latest.hash),
        [formatAge(latest.measured), " ", isStale(machine) && badge("warn", "stale")],
        failingCount(machine),
        regressions.length,
      ],
    };
  });
  const columns = [
    "Machine",
    "Latest commit",
    "Measured",
    { number: "Failing cases" },
    { number: "Regressing commits" },
  ];
  return section("machines", null, table("Machines", columns, rows, { class: "stacked" }));
}

function latestSection({ site, machine }) {
  const { latest, regressions, commitCount, caseCount } = machine.overview;
  const tally = (number, noun, rest = "", tone = null) => [
    html("strong", { class: number > 0 && tone }, number),
    ` ${noun}${number === 1 ? "" : "s"}${rest}`,
  ];
  return section(
    "latest",
    null,
    html("p", {}, html("strong", {}, "Latest commit "), commitLine(site, latest)),
    html(
      "p",
      {},
      isStale(machine) && [badge("warn", "stale"), " "],
      `Measured ${formatAge(latest.measured)}${latest.hardware ? ` on ${latest.hardware}` : ""}. `,
      latest.newerCommits > 0 &&
        `${machine.branch} is ${count(latest.newerCommits, "commit")} ahead of it.`,
    ),
    latest.isCpuOnly &&
      notice(
        "This machine has no GPU. Times come from the host's clock, and cases that need a GPU were skipped.",
      ),
    bullets(
      [
        tally(failingCount(machine), "failing case", "", "bad"),
        tally(regressions.length, "commit", " with open regressions", "bad"),
        tally(caseCount, "case"),
        tally(commitCount, "commit", " measured"),
      ],
      { class: "tallies" },
    ),
  );
}

/** Opens the case's history at `commit`, with the other providers beside it. */
function caseLink(view, { benchmark, metric }, params, commit, text) {
  const filters = caseFilters(params.filter(([name]) => name !== "provider"));
  const line = params.map(([, label]) => label).join(", ") || null;
  return html(
    "a",
    { href: view.link("history", { benchmark, metric, ...filters, commit, line }) },
    text,
  );
}

function otherCases(total, items) {
  const unlisted = total - 1 - items.length;
  return (
    total > 1 &&
    folded(
      `and ${count(total - 1, "more case")}`,
      bullets(unlisted > 0 ? [...items, `${unlisted} not listed`] : items),
    )
  );
}

function failingEntry(view, group) {
  const [first, ...others] = group.cases.map(({ params }) =>
    caseLink(view, group, params, group.commit, caseName(params) || "history"),
  );
  return html(
    "article",
    {},
    html("h3", {}, badge("bad", "failing"), " ", breakable(group.benchmark)),
    html("p", {}, "Since ", commitLine(view.site, group.since)),
    group.reason && html("pre", {}, group.reason),
    first,
    otherCases(group.count, others),
  );
}

function foldedAfter(limit, items, noun) {
  return [
    items.slice(0, limit),
    items.length > limit && folded(count(items.length - limit, noun), items.slice(limit)),
  ];
}

function changeList(view, commits, kind, whenEmpty) {
  if (!commits.length) return remark(whenEmpty);
  const entries = commits.map((commit) =>
    html(
      "article",
      {},
      html("h3", {}, commitLine(view.site, commit)),
      remark(
        commit.unmeasured > 0 &&
          `Or one of the ${count(commit.unmeasured, "unmeasured commit")} before it. `,
        commit.span &&
          `The likeliest place; noise allows ${commit.span.map(shortHash).join("..")}. `,
        commit.sweeping &&
          "So many benchmarks moved at once that the machine or a dependency may be the cause. ",
        html(
          "a",
          { href: view.link("compare", { before: commit.before, after: commit.hash }) },
          `Compare with ${shortHash(commit.before)}`,
        ),
      ),
      foldedAfter(
        ROWS_UNFOLDED,
        commit.rows.map((row) => changeRow(view, commit, row, kind)),
        "more row",
      ),
    ),
  );
  return foldedAfter(COMMITS_UNFOLDED, entries, "earlier commit");
}

function changeRow(view, commit, row, [tone, word]) {
  const [lead, ...others] = row.cases;
  const levels = (each) =>
    `${formatValue(each.old, row.unit)} → ${formatValue(each.new, row.unit)}`;
  const link = (each, text) => caseLink(view, row, each.params, commit.hash, text);
  const metric =
    row.metric === "value" ? "" : ` · ${metricName({ key: row.metric }).toLowerCase()}`;
  return html(
    "div",
    { class: "change" },
    html(
      "div",
      {},
      html("strong", { class: tone }, `${formatChange(lead.old, lead.new)} ${word}`),
      html("div", { class: "muted" }, levels(lead)),
      !row.confirmed && badge("warn", "suspected"),
    ),
    html(
      "div",
      {},
      link(lead, breakable(row.benchmark + metric)),
      html("div", {}, caseName(lead.params)),
      otherCases(
        row.count,
        others.map((each) => [
          link(each, caseName(each.params)),
          ` ${formatChange(each.old, each.new)}`,
        ]),
      ),
    ),
    row.causes.length > 0 && bullets(row.causes.map(withArrows), { class: "causes" }),
  );
}

function standingsSection(view) {
  const { standings, latest } = view.machine.overview;
  const title = "Against the peers and the hardware";
  if (!standings.length) {
    const list = html("a", { href: view.link("benchmarks") }, "list of benchmarks");
    return section(
      "standings",
      title,
      remark(
        "No benchmark here has peers or a hardware limit. The ",
        list,
        " has the latest results.",
      ),
    );
  }
  const factor = (ratio) => `${ratio.toFixed(2)}×`;
  const rows = standings.flatMap(({ benchmark, commit, hasSizes, rows: providers }) =>
    providers.map(({ provider, isPeer, speedup, bestPeers, share }, position) => ({
      cells: [
        position === 0 && [
          html(
            "a",
            { href: view.link(hasSizes ? "sizes" : "history", { benchmark }) },
            breakable(benchmark),
          ),
          commit !== latest.hash && muted(` at ${shortHash(commit)}`),
        ],
        [provider, isPeer && muted(" (peer)")],
        speedup
          ? [
              html("strong", {}, factor(speedup.mean)),
              speedup.compared > 1 && muted(` ${factor(speedup.least)} to ${factor(speedup.most)}`),
            ]
          : muted(isPeer ? "n/a" : "no peer measured"),
        speedup && `${speedup.ahead} of ${speedup.compared}`,
        speedup && bestPeers.join(", "),
        share
          ? [
              html("meter", { max: 100, value: share.median, "aria-hidden": "true" }),
              html("strong", {}, `${share.median.toFixed(0)}%`),
              muted(` best ${share.most.toFixed(0)}%`),
            ]
          : muted("n/a"),
      ],
    })),
  );
  const columns = [
    "Benchmark",
    "Provider",
    "Speed-up over the best peer",
    { number: "Ahead in" },
    "Best peers",
    "Share of the hardware limit",
  ];
  const absent = groupBy(
    standings.flatMap((each) => each.absent),
    (each) => JSON.stringify(each),
  ).map(([each]) => each);
  return section(
    "standings",
    title,
    table(title, columns, rows, { class: "standings stacked" }),
    remark(
      "Speed-up is the geometric mean over the cases, each against its fastest peer. The share is the median over the cases.",
    ),
    absent.length > 0 && folded("Skipped providers", absenceNotices(absent)),
  );
}

function problemsSection({ problems, problemCount }) {
  const unlisted = problemCount - problems.length;
  return (
    problemCount > 0 &&
    section(
      "problems",
      null,
      folded(
        `${count(problemCount, "note")} from publishing`,
        bullets(problems),
        unlisted > 0 && remark(`${unlisted} more are in its log.`),
      ),
    )
  );
}
