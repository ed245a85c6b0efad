// The records behind a commit's values, as site/evidence.py and site/parts.py packed them.
"use strict";

const DIGESTS_PER_FILE = 500;

const unpackedEvidence = new WeakMap();

/** `recordOf(track)` lacks the launches, the work and the signature's text; see `withParts`. */
async function loadEvidence(machine, index) {
  const [{ systems }, packed] = await Promise.all([
    loadCatalogue(machine),
    loadData(machine, `evidence/${index}`),
  ]);
  if (!unpackedEvidence.has(packed)) {
    const records = recordsOf(packed, systems);
    const byCase = new Map(records.map((record) => [record.case, record]));
    const { exceptions, low, high } = packed;
    unpackedEvidence.set(packed, {
      records,
      recordOf: ({ id, case: number }) =>
        id in exceptions ? records[exceptions[id]] : byCase.get(number),
      intervalOf: ({ id }) =>
        [low[id], high[id]].some((end) => end === undefined || Number.isNaN(end))
          ? null
          : [low[id], high[id] ?? Infinity],
    });
  }
  return unpackedEvidence.get(packed);
}

function recordsOf({ kinds, steps, exact, noisy, shown }, systems) {
  const readerOf =
    (numbers, at = 0) =>
    (length) =>
      numbers.slice(at, (at += length));
  const next = { exact: readerOf(exact), noisy: readerOf(noisy), shown: readerOf(shown) };
  const row = Object.fromEntries(Object.keys(steps).map((name) => [name, 0]));
  return steps.case.map((_, index) => {
    for (const name of Object.keys(row)) row[name] += steps[name][index];
    const kind = kinds[row.kind];
    const values = Object.fromEntries(
      kind.layout.map(([metric, store, length]) => [metric, next[store](length)]),
    );
    const launchTimes = next.shown(row.launchCount);
    return { ...kind, ...row, system: systems[kind.system], values, launchTimes };
  });
}

async function withParts(machine, record) {
  const { partStarts } = await loadCatalogue(machine);
  const file = partStarts.findLastIndex((start) => start <= record.part);
  const part = (await loadData(machine, `parts/${file}`))[record.part - partStarts[file]];
  const launches = part.launches.map((each, at) => ({ ...each, seconds: record.launchTimes[at] }));
  return { ...record, ...part, launches, outputs: await loadDigest(machine, record.digest) };
}

/** A record has only the number of its digest, which is zero if there is none. */
async function loadDigest(machine, number) {
  if (!number) return null;
  const digests = await loadData(machine, `parts/digests-${Math.floor(number / DIGESTS_PER_FILE)}`);
  return digests[number % DIGESTS_PER_FILE];
}

async function recordBehind(machine, track, index) {
  const record = (await loadEvidence(machine, index)).recordOf(track);
  return record && withParts(machine, record);
}
