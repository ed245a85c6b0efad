// A benchmark in its own words. A docstring line that starts `name:` explains that parameter.
"use strict";

function readDocstring(benchmark) {
  const meanings = new Map();
  const prose = [];
  let current = null;
  for (const line of (benchmark.doc ?? "").split("\n")) {
    const [, names, meaning] = line.match(/^\s*(\w+(?:, \w+)*):\s+(.*)/) ?? [];
    const explained = names
      ?.split(", ")
      .filter((name) => benchmark.axes.some((axis) => axis.name === name));
    if (explained?.length) {
      current = [meaning];
      for (const name of explained) meanings.set(name, current);
    } else if (current && /^\s+\S/.test(line)) {
      current.push(line.trim());
    } else {
      current = null;
      prose.push(line);
    }
  }
  const paragraphs = prose
    .join("\n")
    .split(/\n\s*\n/)
    .map((text) => text.trim())
    .filter(Boolean);
  return { paragraphs, meanings };
}

/** The class's docstring comes first and the method's last. */
function summaryOf(benchmark) {
  const { paragraphs } = readDocstring(benchmark);
  return distinct([paragraphs[0], paragraphs.at(-1)])
    .join(" ")
    .trim();
}

function benchmarkHeading(benchmark) {
  const summary = summaryOf(benchmark);
  return [
    heading(benchmark.title ?? breakable(benchmark.name)),
    summary && html("p", { class: "muted summary" }, summary),
    !benchmark.isCurrent && notice("The suite no longer has this benchmark."),
  ];
}

function aboutSection(benchmark, chosen, record) {
  const { paragraphs, meanings } = readDocstring(benchmark);
  const rows = benchmark.axes.map(({ name, labels }, axis) => ({
    cells: [
      html("code", {}, name),
      meanings.get(name)?.join(" "),
      chosen[axis].map((index) => labels[index]).join(", "),
    ],
  }));
  const timing = record && timingOf({ ...record, calls: null });
  return section(
    "about",
    "About this benchmark",
    paragraphs.map((text) => html("p", {}, text)),
    !benchmark.doc && remark("It has no description."),
    timing && html("p", {}, `Timing: ${timing}.`),
    rows.length > 0 && table("Parameters", ["Parameter", "Meaning", "Shown"], rows),
    benchmark.code && folded("source", "Source", html("pre", {}, benchmark.code)),
  );
}
