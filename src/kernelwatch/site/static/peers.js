// Where we lose: every case against its best peer and the hardware limit, worst first.
"use strict";

const STANDING_TONES = new Map([
  ["failing", "bad"],
  ["behind", "bad"],
  ["level", "muted"],
  ["ahead", "good"],
  ["peer failed", "warn"],
  ["without a peer", "muted"],
]);
const STANDINGS_UNFOLDED = 200;
const ORDERS = [
  ["peer", "the best peer"],
  ["limit", "the hardware limit"],
];

async function peersPage(view) {
  const { machine } = view;
  const catalogue = await loadCatalogue(machine);
  const { commits } = catalogue;
  const index = view.commit("commit", commits, commits.length - 1);
  const only = namedBenchmark(view, catalogue.benchmarks);
  const isRated = ({ measuresSpeed, tracks, skipped, metrics }) =>
    measuresSpeed &&
    ([...tracks, ...skipped].some(({ isPeer }) => isPeer) ||
      metrics.some(({ key }) => key === "limit_share"));
  const benchmarks = catalogue.benchmarks.filter(isRated);
  if (!benchmarks.length || (only && !isRated(only))) {
    const subject = only ? `${only.name} has no` : "No benchmark here has";
    const list = html("a", { href: view.link("benchmarks") }, "list of benchmarks");
    const nothing = notice(
      `${subject} peers or a hardware limit. The `,
      list,
      " has the latest results.",
    );
    return messagePage("Where we lose", nothing);
  }
  // A run may measure only some cases. The others count with their result before, if still listed.
  const indexOf = (track, benchmark) => {
    const newest = newestUpTo(catalogue, track, index);
    return newest === index || isListed(benchmark, track) ? newest : -1;
  };
  const standings = await standingsAt(machine, only ? [only] : benchmarks, indexOf);
  const [order] = view.choose("order", ORDERS, ([key]) => key);
  const show = view.choose("show", ["all", ...STANDING_TONES.keys()]);
  const isIn =
    (list) =>
    ({ outcome }) =>
      list === "all" || outcome === list;
  const byShare = ({ value, share }) => [value !== null, share || 1e9];
  const listed = (order === "limit" ? sortedBy(standings, byShare) : standings).filter(isIn(show));
  const [shown, showAll] = limited(view, "rows", listed, STANDINGS_UNFOLDED);
  const lists = ["all", ...STANDING_TONES.keys()]
    .map((list) => [
      list,
      list === "all" ? "in all" : list,
      standings.filter(isIn(list)).length,
      STANDING_TONES.get(list),
    ])
    .filter(([list, , number]) => number > 0 || list === show || list === "behind");

  const content = [
    heading("Where we lose"),
    filterSection(
      [only?.name, shortHash(commits[index].hash), order === "limit" && "against the limit"],
      controls(
        benchmarkPicker(view, benchmarks, only, {
          all: "All",
          keptFor: () => ["commit", "order", "show"],
        }),
        commitPicker(view, "commit", "Commit", commits, index),
        setting(view, "order", "Worst first against", ORDERS, order),
        csvButton(["peers", only?.name, show, shortHash(commits[index].hash)], () =>
          standingsCsv(machine, commits, listed),
        ),
      ),
    ),
    section(
      "standings",
      null,
      html("p", {}, commitLine(view.site, commits[index])),
      newerNotice(view, commits, index, commits.length - 1),
      tabs(view, "show", lists, show),
      shown.length ? standingsTable(view, commits, index, shown) : remark("No case matches."),
      showAll,
      html(
        "p",
        { class: "muted small" },
        "A speed-up below 1× is a loss. Behind and ahead mean that the gap reaches the case's threshold and stands out from the noise, by the same test as asv compare.",
      ),
    ),
    standings.length > 0 && providersSection(view, commits, standings),
  ];
  return { title: "Where we lose", content };
}

const shareCell = (share, ...more) =>
  isNumber(share)
    ? [meter(share), `${formatNumber(share, share < 99.5 ? 2 : 3, 1)}%`, more]
    : muted("–");

const failureText = (benchmark, { track, reason }) =>
  `${providerOf(benchmark, track)} failed${reason ? `: ${reason}` : ""}`;

function standingsTable(view, commits, shownIndex, standings) {
  const age = (index) => index !== shownIndex && muted(` at ${shortHash(commits[index].hash)}`);
  const rows = standings.map(
    ({ benchmark, track, index, value, share, peer, failedPeers, speedup, outcome }) => {
      const [{ unit }] = benchmark.metrics;
      const href = trackAddress(view, benchmark, track, commits[index]);
      return {
        cells: [
          [
            html("a", { href }, breakable(benchmark.name)),
            " ",
            caseName(paramsOf(benchmark, track)),
            failedPeers.map((each) =>
              html("div", { class: "reason" }, failureText(benchmark, each)),
            ),
          ],
          [
            peer &&
              html("strong", { class: STANDING_TONES.get(outcome) }, `${formatFactor(speedup)} `),
            html("span", { class: STANDING_TONES.get(outcome) }, outcome),
          ],
          [formatValue(value, unit), age(index)],
          peer && [
            `${providerOf(benchmark, peer.track)} `,
            muted(formatValue(peer.value, unit)),
            age(peer.index),
          ],
          shareCell(share),
        ],
      };
    },
  );
  const columns = ["Case", "Speed-up", { number: "Ours" }, "Best peer", "Of the limit"];
  return table("Cases", columns, rows, { class: "standings stacked" });
}

function providersSection(view, commits, standings) {
  const inOrder = sortedBy(standings, ({ benchmark, track }) => [
    benchmark.number,
    track.at[benchmark.providerAxis] ?? 0,
  ]);
  const keyOf = ({ benchmark, track }) => `${benchmark.number} ${providerOf(benchmark, track)}`;
  const rows = groupBy(inOrder, keyOf).map((members) => {
    const [{ benchmark, track }] = members;
    const speedups = members.map(({ speedup }) => speedup).filter(isNumber);
    const shares = members.map(({ share }) => share).filter(isNumber);
    const behind = members.filter(({ outcome }) => outcome === "behind").length;
    const failures = ["failing", "peer failed"]
      .map((kind) => [kind, members.filter(({ outcome }) => outcome === kind).length])
      .filter(([, number]) => number > 0)
      .map(([kind, number]) => [
        " ",
        badge(STANDING_TONES.get(kind), `${kind} in ${count(number, "case")}`),
      ]);
    const page = benchmark.sizeAxis === null ? "history" : "sizes";
    const commit = commits[Math.max(...members.map(({ index }) => index))].hash;
    const href = view.link(page, { benchmark: benchmark.name, commit });
    return {
      cells: [
        [html("a", { href }, breakable(benchmark.name)), " ", providerOf(benchmark, track)],
        [
          speedups.length
            ? html("strong", {}, formatFactor(Math.exp(mean(speedups.map(Math.log)))))
            : !failures.length && muted("no peer measured"),
          speedups.length > 1 &&
            muted(
              ` ${formatFactor(Math.min(...speedups))} to ${formatFactor(Math.max(...speedups))}`,
            ),
          failures,
        ],
        speedups.length > 0 &&
          html("span", { class: behind > 0 && "bad" }, `${behind} of ${speedups.length}`),
        shareCell(median(shares)),
      ],
    };
  });
  const columns = [
    "Provider",
    "Speed-up, geometric mean",
    { number: "Behind in" },
    "Median share of the limit",
  ];
  return section(
    "providers",
    "By provider",
    table("Providers", columns, rows, { class: "standings stacked" }),
  );
}

function standingsCsv(machine, commits, standings) {
  return [
    [
      ...["machine", "environment", "commit", "benchmark", "case", "unit", "value"],
      ...["best_peer", "peer_commit", "peer_value", "speedup", "outcome", "limit_share"],
      "failed_peers",
    ],
    ...standings.map(({ benchmark, track, index, value, peer, ...standing }) => [
      machine.name,
      machine.environment,
      commits[index].hash,
      benchmark.name,
      caseName(paramsOf(benchmark, track)),
      benchmark.metrics[0].unit,
      value,
      ...(peer
        ? [providerOf(benchmark, peer.track), commits[peer.index].hash, peer.value]
        : ["", "", ""]),
      standing.speedup,
      standing.outcome,
      standing.share,
      standing.failedPeers.map((each) => failureText(benchmark, each)).join("; "),
    ]),
  ];
}
