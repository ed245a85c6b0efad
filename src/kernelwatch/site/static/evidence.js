// The table of the evidence behind a point.
"use strict";

const TIMING_METHODS = new Map([
  ["graph", "replay of a CUDA graph"],
  ["events", "CUDA events"],
  ["cupti", "CUPTI's records of all streams"],
  ["host", "host clock"],
  ["steps", "host clock, slowest rank of each step"],
]);

function timingOf(record) {
  const [each, span] = record.method === "steps" ? ["step", "process"] : ["call", "sample"];
  const parts = [
    TIMING_METHODS.get(record.method),
    record.timer_revision && `revision ${record.timer_revision}`,
    record.calls && `${count(record.calls, each)} per ${span}`,
    record.cache && `${record.cache} cache`,
    record.load && `${record.load} load`,
    record.quick && "quick run",
  ];
  return parts.filter(Boolean).join(", ");
}

function ranksText({ world_size: size, backend }, system) {
  return `${count(size, "rank")}, ${backend}, ${system.gpu ? "one GPU each" : "on the CPU"}`;
}

function launchText(launch) {
  const { grid, block, registers, spill_bytes: spills, shared_bytes: shared } = launch;
  const shape = [
    `grid ${grid?.join("×")}, block ${block?.join("×")}, ${registers} registers`,
    spills != null && `${spills} B spilled`,
    `${shared} B shared`,
  ];
  const facts = [
    ...(grid?.length ? shape : []),
    ...(launch.attributes ?? []),
    launch.code && `machine code ${launch.code}`,
  ].filter(Boolean);
  const name = launch.count > 1 ? `${launch.count} × ${launch.name}` : launch.name;
  return facts.length ? `${name}\n${facts.join(", ")}` : name;
}

function sketchText({ name, form, exponent, numbers: [norm], not_finite: notFinite }) {
  const size = Number((norm * 2 ** exponent).toPrecision(3));
  return `${name}: ${form}, norm ${size}${notFinite ? `, ${notFinite} not finite` : ""}`;
}

function launchTimes(launches = []) {
  if (launches.length < 2 || !launches.every(({ seconds }) => seconds)) return "";
  return launches.map(({ seconds }) => formatValue(seconds, "seconds")).join(", ");
}

/** [label, text] pairs; the text is empty where the record is silent. */
function factsOf(record, unit) {
  const { system, values = {}, gpu_states: states = [] } = record;
  const typical = (numbers, itsUnit) => numbers?.length && formatValue(median(numbers), itsUnit);
  const listed = (items) => distinct(items.filter(Boolean)).join(", ");
  const clocks = listed(states.map((state) => state.sm_clock_mhz));
  const others = states.map((state) => state.other_processes).filter(isNumber);
  const work = [
    record.bytes_moved && `${formatValue(record.bytes_moved, "bytes")} moved`,
    record.flops && formatValue(record.flops, "FLOP"),
    record.tokens_per_step && count(record.tokens_per_step, "token"),
  ];
  return [
    ["Failure", record.status === "failed" && record.reason],
    ["Skipped", record.status === "skipped" && record.reason],
    ["Each process", values.value?.map((value) => formatValue(value, unit)).join(", ")],
    ["Timing", timingOf(record)],
    ["Inputs overwritten", record.overwrites?.join(", ")],
    ["Inputs restored", record.restored?.join(", ")],
    ["Outputs", record.outputs?.outputs.map(sketchText).join("\n")],
    ["Autotuned", record.choices?.map((choice) => choice.join(": ")).join("\n")],
    ["Ranks", record.ranks && ranksText(record.ranks, system)],
    ["Work", listed([...work, record.bound && `${record.bound}-bound`])],
    ["At the limit", typical(values.limit_time, "seconds")],
    ["Host time", typical(values.host_time, "seconds")],
    [METRIC_NAMES.get("peak_memory"), typical(values.peak_memory, "bytes")],
    [METRIC_NAMES.get("rank_memory"), typical(values.rank_memory, "bytes")],
    ["Signature", record.signature ?? (record.no_signature && `unknown: ${record.no_signature}`)],
    ["Launches", record.launches?.map(launchText).join("\n")],
    ["Each launch", launchTimes(record.launches)],
    ["SM clock", clocks && `${clocks} MHz`],
    [
      "Throttled by",
      states.length && (listed(states.flatMap((state) => state.throttle_reasons)) || "nothing"),
    ],
    ["Other processes", others.length && String(Math.max(...others))],
    ["GPU", system.gpu && listed([system.gpu, system.gpu_uuid])],
    ["Driver", system.driver],
    ["CPU", system.cpu],
    [
      "Libraries",
      Object.entries(system.libraries ?? {})
        .map((pair) => pair.join(" "))
        .join(", "),
    ],
    ["Measured", record.started_at && isoTime(record.started_at)],
  ].map(([label, text]) => [label, text || ""]);
}

/** A library that only one lists is no difference: an earlier case may have loaded it. */
function versionsDiffer(records) {
  const [first, ...others] = records.map(({ system }) => system.libraries);
  return others.some((other) =>
    Object.entries(other).some(([name, version]) => (first[name] ?? version) !== version),
  );
}

/** One column per record. With two, the facts that differ are marked. */
function evidenceTable(benchmark, records, titles = []) {
  const columns = records.map(
    (record) => new Map(record ? factsOf(record, benchmark.metrics[0].unit) : []),
  );
  const labels = [...new Set(columns.flatMap((facts) => [...facts.keys()]))];
  const alwaysDiffer = ["Each process", "Each launch", "At the limit", "Host time", "Measured"];
  const rows = labels.flatMap((label) => {
    const texts = columns.map((facts) => facts.get(label) ?? "");
    const differs =
      records.every(Boolean) &&
      !alwaysDiffer.includes(label) &&
      (label === "Libraries" ? versionsDiffer(records) : new Set(texts).size > 1);
    return texts.some(Boolean)
      ? [{ class: differs && "differs", cells: [[label, differs && " (differs)"], ...texts] }]
      : [];
  });
  if (!rows.length) return remark("No evidence was stored with this result.");
  return table("Evidence", titles.length ? ["Fact", ...titles] : [], rows, { class: "facts" });
}
