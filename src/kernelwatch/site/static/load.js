// Loads scripts and data on demand. A data file is a script that calls `provide`, which also works
// from disk. site/packing.py writes them.
"use strict";

const loading = new Map();

function provide(data) {
  document.currentScript.provided = data;
}

function load(path) {
  if (!loading.has(path)) {
    const loaded = new Promise((resolve, reject) => {
      const script = html("script", {
        src: `kernelwatch/${path}`,
        onload: () => resolve(script.provided),
        onerror: () => {
          loading.delete(path);
          reject(
            new Error(`Could not load ${path}. If the site was published again, reload the page.`),
          );
        },
      });
      document.head.append(script);
    });
    loading.set(
      path,
      loaded.then((data) => (typeof data === "string" ? unpack(data) : data)),
    );
  }
  return loading.get(path);
}

async function unpack(base64) {
  const letters = atob(base64);
  const packed = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) packed[at] = letters.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const end = bytes.indexOf(0);
  const text = new TextDecoder().decode(bytes.subarray(0, end));
  const planes = bytes.subarray(end + 1);
  const length = planes.length / 8;
  if (!length && !text.includes('{"numbers":[')) return JSON.parse(text);
  const numbers = new Float64Array(length);
  const joined = new Uint8Array(numbers.buffer);
  for (let at = 0; at < joined.length; at++) joined[at] = planes[(at % 8) * length + (at >> 3)];
  // As in asv, null is a failed case.
  const cell = (number) => (number === Infinity ? null : number);
  return JSON.parse(text, (_, value) =>
    Array.isArray(value?.numbers) ? Array.from(numbers.subarray(...value.numbers), cell) : value,
  );
}

const loadData = (machine, name) => load(`${machine.folder}/${name}.js`);
const loadCatalogue = (machine) => loadData(machine, "catalogue");
/** `{values, fromEvidence}`: each track's value, and the tracks whose value no result file has. */
const loadCommit = (machine, index) => loadData(machine, `commits/${index}`);
/** `{values, low, high, changes}` of one track over all commits. */
const loadSeries = async (machine, track) =>
  (await loadData(machine, `series/${track.file}`))[track.id];
