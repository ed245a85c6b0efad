// The chosen point of a history: what happened there, its neighbours, and its evidence.
"use strict";

/** Above the chart, so that a choice always shows something: the value, the finding, its cause. */
function readingOf({ view, benchmark, metric, commits, named, point }, record) {
  const { line, index } = point;
  const box = (...children) =>
    html("div", { id: "reading", class: "reading", tabindex: -1 }, children);
  if (!line) {
    const why = named.metric === metric.key ? "is hidden by the filters" : "lacks this metric";
    return box(
      notice(`The chosen line, ${caseName(paramsOf(benchmark, named))}, ${why}. Choose another.`),
    );
  }
  const value = line.values[index];
  const here = line.changes.filter(({ at }) => at === index);
  // Without a change of its own, a point is best explained by the regression that it suffers from.
  const findings = here.length
    ? here
    : line.changes.filter(({ at, state }) => state === "open" && at < index).slice(-1);
  const causesAfter = (causes) => causes.length > 0 && `: ${causesText(causes)}`;
  const told = new Set(here.flatMap(({ causes }) => causes));
  const marks = [...line.marks.code, ...line.marks.system]
    .filter(({ at }) => at === index)
    .flatMap(({ differences }) => differences.filter((text) => !told.has(text)));
  return box(
    html(
      "p",
      {},
      swatch(line.look),
      html("strong", {}, caseName(paramsOf(benchmark, line.track)) || line.name),
      " ",
      html(
        "strong",
        { class: value === null ? "value bad" : "value" },
        Number.isNaN(value) ? "not measured" : formatValue(value, metric.unit),
      ),
      " at ",
      commitLine(view.site, commits[index]),
    ),
    record?.reason && html("p", { class: value === null ? "reason bad" : "reason" }, record.reason),
    findings.map((change) =>
      html(
        "p",
        {},
        changeLink(view, change, metric.isRate ? " in time" : ""),
        change.at !== index && [" since ", commitLink(view.site, change.commit)],
        causesAfter(change.causes.filter((cause) => !record?.reason?.startsWith(cause))),
      ),
    ),
    marks.length > 0 && html("p", {}, causesText(marks)),
  );
}

function pointSection(state, record) {
  const { view, catalogue, benchmark, metric, commits, lines, point } = state;
  const { index } = point;
  const commit = commits[index];
  const show = (value) => formatValue(value, metric.unit);
  const previousOf = ({ values }) =>
    values.findLastIndex((value, at) => at < index && isNumber(value));
  const rows = lines.map((line, position) => {
    const previous = previousOf(line);
    const isComparable =
      previous >= 0 &&
      isNumber(line.values[index]) &&
      versionAt(benchmark, previous) === versionAt(benchmark, index);
    const link = {
      id: `line-${position}`,
      href: view.changed(pointValues(commits, line, index)),
      "aria-current": line === point.line && "true",
    };
    return {
      class: line === point.line && "chosen",
      cells: [
        html("a", link, swatch(line.look), line.name),
        Number.isNaN(line.values[index]) ? muted("not measured") : show(line.values[index]),
        isComparable && formatChange(line.values[previous], line.values[index]),
        isNumber(line.low[index]) && `${show(line.low[index])} to ${show(line.high[index])}`,
      ],
    };
  });
  const previous = previousOf(point.line ?? lines[0]);
  const link = (page, values, text) => {
    const href = view.link(page, { benchmark: benchmark.name, metric: metric.key, ...values });
    return html("a", { href }, text);
  };
  const columns = [metricName(metric), "Change", "Quartiles"];
  return section(
    "point",
    commitLine(view.site, commit),
    controls(
      commitPicker(view, "commit", "Commit", commits, index, measuredAt(catalogue, benchmark)),
      previous >= 0 &&
        link(
          "compare",
          { before: commits[previous].hash, after: commit.hash },
          "Compare with the result before",
        ),
      benchmark.sizeAxis !== null &&
        link("sizes", { commit: commit.hash, line: point.line?.key }, "All sizes at this commit"),
    ),
    table("Values at this commit", ["Line", ...columns.map((number) => ({ number }))], rows, {
      class: "stacked",
    }),
    html(
      "p",
      { class: "muted small" },
      "The change is since the line's result before, and is no verdict.",
    ),
    point.line && evidenceOf(state, record),
  );
}

function evidenceOf({ benchmark, commits, point: { line, index } }, record) {
  const stored = line.track.stored ?? storedParams(benchmark, line.track);
  const measured = { method: benchmark.method, stored };
  return [
    html("h3", {}, `Evidence for ${caseName(paramsOf(benchmark, line.track)) || line.name}`),
    evidenceTable(benchmark, [record]),
    benchmark.isCurrent && [
      html("h3", {}, "Measure it again"),
      commandBox("command", null, reproduceCommand(measured, commits[index])),
    ],
  ];
}
