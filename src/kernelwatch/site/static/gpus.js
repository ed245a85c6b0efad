// One benchmark on several machines, side by side. The machine becomes one more parameter.
"use strict";

async function gpusPage(view) {
  const { site } = view;
  const everywhere = await Promise.all(
    site.machines.map(async (machine) => ({ machine, catalogue: await loadCatalogue(machine) })),
  );
  const offered = groupBy(
    everywhere.flatMap(({ catalogue }) => catalogue.benchmarks),
    ({ name }) => name,
  );
  const reach = new Map(offered.map((group) => [group[0], group.length]));
  const benchmarks = [...reach.keys()];
  const example = chooseBenchmark(view, benchmarks, (each) => [reach.get(each)]);
  const axisNames = ({ axes }) => JSON.stringify(axes.map(({ name }) => name));
  const sides = everywhere
    .map((each) => ({
      ...each,
      benchmark: each.catalogue.benchmarks.find(({ name }) => name === example.name),
    }))
    .filter(({ benchmark }) => benchmark && axisNames(benchmark) === axisNames(example));
  followMachineNames(view, sides);
  const shared = newestSharedCommit(sides);
  for (const side of sides) {
    const { machine, catalogue, benchmark } = side;
    const newest =
      measuredAt(catalogue, benchmark).find((at) => catalogue.commits[at].hash === shared) ??
      benchmark.latest;
    side.name = machineName(site, machine);
    side.index = view.commit(`at.${machineKey(machine)}`, catalogue.commits, newest);
    side.commit = catalogue.commits[side.index];
    side.values = (await loadCommit(machine, side.index)).values;
  }

  const benchmark = joinedBenchmark(sides);
  const machineAxis = benchmark.axes.length - 1;
  const metric = view.choose("metric", benchmark.metrics, (each) => each.key);
  const all = tracksOf(benchmark, metric);
  const present = all.filter(({ side, id }) => !Number.isNaN(side.values[id]));
  const named = namedTrack(view, benchmark, all);
  const [acrossOptions, across] = chooseAcross(view, benchmark);
  const wanted = [named, ...present.filter(({ side, id }) => side.values[id] === null)];
  const open = sweepValues(benchmark, across, [benchmark.providerAxis, machineAxis], wanted);
  const chosen = chooseValues(view, benchmark, open, present);
  const tracks = present.filter((track) => isChosen(track, chosen));
  const sweep = sweepOf(view, benchmark, metric, across, tracks, ({ side, id, original }) => {
    const { machine, commit, index, values } = side;
    const elsewhere = {
      link: (page, rest) => view.link(page, { ...rest, machine: machineKey(machine) }),
    };
    return {
      ...{ machine, commit, index, value: values[id], params: paramsOf(side.benchmark, original) },
      limit: limitOf(
        metric,
        values[id],
        values[sibling(side.benchmark, original, "limit_share")?.id],
      ),
      history: trackAddress(elsewhere, side.benchmark, original, commit),
    };
  });
  const shown = chosen[machineAxis].map((at) => sides[at]);

  const content = [
    benchmarkHeading(benchmark),
    filterSection(
      [metricName(metric), narrowedValues(benchmark, chosen)],
      controls(
        benchmarkPicker(view, benchmarks, example, {
          note: (each) => ` (${count(reach.get(each), "machine")})`,
        }),
        metricPicker(view, benchmark.metrics, metric, ["scale"]),
        sweepPickers(sweep, acrossOptions),
        csvButton([benchmark.name, metric.key, "machines"], () => sweepCsv(sweep)),
      ),
      controls(
        shown.map(({ machine, catalogue, benchmark: own, name, index }) =>
          commitPicker(
            view,
            `at.${machineKey(machine)}`,
            name,
            catalogue.commits,
            index,
            measuredAt(catalogue, own),
          ),
        ),
      ),
      parameterFilters(view, benchmark, chosen),
    ),
    section(
      "plot",
      null,
      sidesNote(site, sides, shown),
      sweepReading(sweep, named),
      sweep.values.some(isNumber)
        ? sweepChartParts(sweep)
        : notice("No measured case matches these filters."),
    ),
    sweep.points.length > 0 && section("values", null, machinesTable(sweep, shown)),
  ];
  return {
    title: `${benchmark.name} by machine`,
    content,
    chart: (element) => drawSweep(element, sweep, named),
  };
}

/** A machine's name grows when a namesake appears, but its key is in the address too. */
function followMachineNames(view, sides) {
  const pinned = sides
    .map(({ machine }) => machine)
    .filter((each) => view.get(`at.${machineKey(each)}`));
  for (const machine of pinned) {
    const [was, now] = [{ machines: pinned }, view.site].map((site) => machineName(site, machine));
    const names = view.query.getAll("p.machine");
    view.pin(
      "p.machine",
      names.map((name) => (name === was ? now : name)),
    );
    const line = view.get("line");
    if (line?.endsWith(was)) view.pin("line", line.slice(0, -was.length) + now);
  }
}

/** Machines are best set against each other on the same code, but one may have stopped long ago. */
function newestSharedCommit(sides) {
  const measured = sides.flatMap(({ catalogue, benchmark }) =>
    measuredAt(catalogue, benchmark).map((at) => ({ ...catalogue.commits[at], at })),
  );
  const shared = groupBy(measured, ({ hash }) => hash).filter(({ length }) => length > 1);
  return sortedBy(shared, ([{ date, at }]) => [-date, -at])[0]?.[0].hash;
}

function joinedBenchmark(sides) {
  const [{ benchmark: first }] = sides;
  const axes = first.axes.map(({ name }, position) => {
    const own = sides.map(({ benchmark }) => benchmark.axes[position]);
    const labelOf = new Map(
      own.flatMap(({ stored, labels }) => stored.map((each, at) => [each, labels[at]])),
    );
    const isNumeric = own.every((axis) => axis.isNumeric);
    const stored = sortedBy([...labelOf.keys()], (each) => [isNumeric ? Number(each) : 0]);
    return { name, stored, labels: stored.map((each) => labelOf.get(each)), isNumeric };
  });
  const tracks = sides.flatMap((side, number) =>
    side.benchmark.tracks.map((track) => ({
      ...track,
      case: `${number} ${track.case}`,
      at: [
        ...storedParams(side.benchmark, track).map((each, axis) => axes[axis].stored.indexOf(each)),
        number,
      ],
      side,
      original: track,
    })),
  );
  const names = sides.map(({ name }) => name);
  const name = axes.some((axis) => axis.name === "machine") ? "measured on" : "machine";
  const metrics = groupBy(
    sides.flatMap(({ benchmark }) => benchmark.metrics),
    ({ key }) => key,
  );
  return {
    ...first,
    axes: [...axes, { name, stored: names, labels: names, isNumeric: false }],
    metrics: metrics.map(([each]) => each),
    tracks,
  };
}

function sidesNote(site, sides, shown) {
  const byCommit = groupBy(shown, ({ commit }) => commit.hash);
  const versions = distinct(shown.map(({ benchmark, index }) => versionAt(benchmark, index)));
  const whose = (group) =>
    byCommit.length > 1 && muted(`${group.map(({ name }) => name).join(", ")}: `);
  return [
    byCommit.map((group) => html("p", {}, whose(group), commitLine(site, group[0].commit))),
    sides.length === 1 && notice(`Only ${sides[0].name} has measured this benchmark.`),
    byCommit.length > 1 &&
      notice("These are results of different commits, so the code may differ too."),
    versions.length > 1 &&
      notice("The benchmark itself differs between them, so its numbers cannot be compared."),
    shown.some(({ benchmark, index }) => index < benchmark.latest) &&
      remark("Some of these machines have newer results."),
  ];
}

/** A row per case and a column per machine, each with its ratio to the first. */
function machinesTable({ metric, points }, sides) {
  const cases = groupBy(points, ({ params }) => JSON.stringify(params));
  const rows = sortedBy(cases, ([{ track }]) => track.at).map((members) => {
    const found = sides.map((side) => members.find(({ track }) => track.side === side));
    const cells = found.map((point, at) => {
      if (!point) return muted("–");
      const ratio = point.value / found[0]?.value;
      return [
        html("a", { href: point.history }, formatValue(point.value, metric.unit)),
        at > 0 && ratio > 0 && isNumber(ratio) && muted(` ${formatFactor(ratio)}`),
      ];
    });
    return { cells: [caseName(members[0].params) || "–", ...cells] };
  });
  const corner = metricName(metric);
  return table(corner, [corner, ...sides.map(({ name }) => ({ number: name }))], rows, {
    class: "machines",
  });
}
