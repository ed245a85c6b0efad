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

/** `rowsOf` gives the header, then the rows. */
function csvButton(name, rowsOf) {
  const onclick = () => {
    const text = rowsOf()
      .map((row) => `${row.map(csvCell).join(",")}\r\n`)
      .join("");
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
    html("a", { href, download: `${name.replace(/[^\w.-]+/g, "_")}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return html("button", { id: "csv", onclick }, "Download CSV");
}

/** A row per `{commit, track, value, low, high}`, in the columns of `kernelwatch export`. */
function tidyRows(machine, benchmark, metric, points) {
  const header = ["machine", "environment", "commit", "date", "benchmark", "metric"];
  const rows = points
    .filter(({ value }) => value === null || isNumber(value))
    .map(({ commit, track, value, low, high }) => [
      machine.name,
      machine.environment,
      commit.hash,
      isoTime(commit.date),
      benchmark.name,
      metric.key,
      ...paramsOf(benchmark, track).map(([, label]) => label),
      value === null ? "failed" : "ok",
      value,
      metric.unit,
      low,
      high,
    ]);
  return [
    [
      ...header,
      ...benchmark.axes.map(({ name }) => `param_${name}`),
      "status",
      "value",
      "unit",
      "q25",
      "q75",
    ],
    ...rows,
  ];
}
