// Downloads what a page shows as CSV.
"use strict";

function csvCell(value) {
  if (typeof value === "number") return isNumber(value) ? String(value) : "";
  let text = value ?? "";
  // A spreadsheet would run such text as a formula, unless it is just a signed number.
  if (/^(\s*[=+\-@]|[\t\r])/.test(text) && !/^[+-]\d+(\.\d*)?(e[+-]?\d+)?$/i.test(text))
    text = `'${text}`;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** `rowsOf` gives the header, then the rows. `names` say what the file holds. */
function csvButton(names, rowsOf) {
  const onclick = async () => {
    const text = (await rowsOf()).map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
    const name = names.filter(Boolean).join("-");
    html("a", { href, download: `${name.replace(/[^\w.-]+/g, "_")}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return html("button", { id: "csv", onclick }, "Download CSV");
}

/**
 * A row per `{machine, commit, params, value, low, high}`, in the columns of `kernelwatch export`.
 * A point may add a `baseline`, and a `limit` that becomes a row of its own.
 */
function tidyRows(benchmark, metric, points) {
  const hasBaseline = points.some(({ baseline }) => baseline);
  // asv keeps five digits of a quartile.
  const quartile = (number) => (isNumber(number) ? Number(number.toPrecision(5)) : null);
  const rowOf = ({ machine, commit, params, value, low, high, baseline }, key) => [
    machine.name,
    machine.environment,
    commit.hash,
    isoTime(commit.date),
    benchmark.name,
    key,
    ...params.map(([, label]) => label),
    value === null ? "failed" : "ok",
    value,
    metric.unit,
    quartile(low),
    quartile(high),
    ...(hasBaseline ? [baseline] : []),
  ];
  const measured = points.filter(({ value }) => value === null || isNumber(value));
  const limits = measured
    .filter(({ limit }) => isNumber(limit))
    .map((point) => ({ ...point, value: point.limit, low: null, high: null }));
  return [
    [
      ...["machine", "environment", "commit", "date", "benchmark", "metric"],
      ...(points[0]?.params ?? []).map(([name]) => `param_${name}`),
      ...["status", "value", "unit", "q25", "q75"],
      ...(hasBaseline ? ["baseline"] : []),
    ],
    ...measured.map((point) => rowOf(point, metric.key)),
    ...limits.map((point) => rowOf(point, `${metric.key}_at_limit`)),
  ];
}
