// The cases of a comparison: as a table with their causes and evidence, and as CSV.
"use strict";

const MOST_CAUSES = 3;
const CLOCK_TOLERANCE = 0.01;

async function comparisonTable(view, commits, sides, rows) {
  const columns = [
    "Case",
    ...sides.map((index) => ({ number: shortHash(commits[index].hash) })),
    { number: "Change" },
    "Outcome",
    "Evidence",
  ];
  const causes = await Promise.all(rows.map((row) => causesBetween(view, commits, sides, row)));
  const body = rows.map((row, at) => comparisonRow(view, commits, sides, row, causes[at]));
  return table("Cases", columns, body, { class: "stacked" });
}

/** A failure's reason, or else the commits that changed the case's launches, and the GPU's state. */
async function causesBetween(view, commits, sides, { benchmark, track, points, outcome }) {
  const reason = points.findLast(({ record }) => record?.reason)?.record.reason;
  if (reason) return html("div", { class: "reason" }, reason);
  const records = points.map(({ record }) => record);
  const states = records.every(Boolean) ? stateDifferences(...records) : [];
  if (outcome === "unexplained")
    return bullets([...evidenceOfNoChange(...records), ...states], { class: "causes" });
  if (!["differs", "worse", "better"].includes(outcome)) return null;
  const { code } = await loadMarks(view.machine, benchmark, track);
  const between = code.filter(({ at }) => Math.min(...sides) < at && at <= Math.max(...sides));
  const items = between
    .slice(-MOST_CAUSES)
    .map((mark) => ["at ", commitLink(view.site, commits[mark.at].hash), `: ${markText(mark)}`]);
  const earlier = between.length - items.length;
  if (earlier) items.push(`and at ${count(earlier, "earlier commit")}`);
  return bullets([...items, ...states], { class: "causes" });
}

function evidenceOfNoChange(before, after) {
  if (!before || !after) return ["no evidence was stored"];
  const code = before.signature && after.signature ? "same machine code" : "machine code unknown";
  return [code, ...systemDifferences(before.system, after.system).map(withArrows)];
}

/** As in compare/causes.py, but a page has each state only once. */
function stateDifferences(...records) {
  const sides = records.map(({ gpu_states: states }) => states);
  const [old, now] = sides.map((states) =>
    median(states.map((each) => each.sm_clock_mhz).filter(Boolean)),
  );
  const reasons = sides.map((states) => distinct(states.flatMap((each) => each.throttle_reasons)));
  const onlyIn = (side) => reasons[side].filter((each) => !reasons[1 - side].includes(each));
  return [
    Math.abs(now / old - 1) > CLOCK_TOLERANCE &&
      withArrows(`SM clock ${Math.round(old)} -> ${Math.round(now)} MHz`),
    onlyIn(1).length > 0 && `now throttled by ${onlyIn(1).join(", ")}`,
    onlyIn(0).length > 0 && `no longer throttled by ${onlyIn(0).join(", ")}`,
    ...["before", "after"].map(
      (when, side) =>
        sides[side].some((each) => each.other_processes) &&
        `another process was on the GPU (${when})`,
    ),
  ].filter(Boolean);
}

function comparisonRow(view, commits, sides, row, causes) {
  const { benchmark, metric, track, points, values, outcome } = row;
  const href = trackAddress(view, benchmark, track, commits[sides[1]]);
  const name = [
    breakable(benchmark.name),
    metric.key !== "value" && ` · ${metricName(metric).toLowerCase()}`,
  ];
  return {
    cells: [
      [
        html("a", { href }, name),
        " ",
        caseName(paramsOf(benchmark, track)),
        track.isPeer && muted(" (peer)"),
        track.isQuarantined && [" ", badge("muted", "quarantined")],
        row.differences && bullets(row.differences.slice(0, MOST_CAUSES), { class: "causes" }),
        causes,
      ],
      ...values.map((value) =>
        Number.isNaN(value) ? muted("–") : formatValue(value, metric.unit),
      ),
      values.every(isNumber) && outcome !== "benchmark changed" && formatChange(...values),
      badge(OUTCOMES.get(outcome), outcome),
      points.some(({ record }) => record)
        ? evidenceButton(view, commits, sides, row)
        : muted("none"),
    ],
  };
}

function evidenceButton({ machine }, commits, sides, { benchmark, points }) {
  let details = null;
  const onclick = async ({ target }) => {
    const opens = target.getAttribute("aria-expanded") === "false";
    target.setAttribute("aria-expanded", String(opens));
    if (details) {
      details.hidden = !opens;
      return;
    }
    const cell = html("td", { colspan: 6 }, remark("Loading…"));
    details = html("tr", {}, cell);
    target.closest("tr").after(details);
    const titles = sides.map((index) => shortHash(commits[index].hash));
    const records = Promise.all(points.map(({ record }) => record && withParts(machine, record)));
    const content = await records.then(
      (found) => evidenceTable(benchmark, found, titles),
      (error) => notice(error.message),
    );
    refill(cell, content);
  };
  return html("button", { class: "plain", "aria-expanded": "false", onclick }, "show");
}

function comparisonCsv(machine, first, second, rows) {
  return [
    [
      ...["machine", "environment", "benchmark", "metric", "case", "unit"],
      ...["commit_before", "commit_after", "before", "after", "ratio", "outcome"],
    ],
    ...rows.map(({ benchmark, metric, track, values, outcome }) => [
      machine.name,
      machine.environment,
      benchmark.name,
      metric.key,
      caseName(paramsOf(benchmark, track)),
      metric.unit,
      first.hash,
      second.hash,
      ...values,
      values.every(isNumber) ? values[1] / values[0] : null,
      outcome,
    ]),
  ];
}
