// Loads data on demand. Each file is a script that calls `provide`, which also works from disk.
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
    loading.set(path, loaded);
  }
  return loading.get(path);
}

const loadPlotly = (site) => site.hasCharts && load("plotly.min.js");
const loadCatalogue = (machine) => load(`${machine.folder}/catalogue.js`);
const loadCommit = (machine, index) => load(`${machine.folder}/commits/${index}.js`);
const loadSeries = (machine, track) => load(`${machine.folder}/series/${track.file}.js`);

/** For each track of a commit that has evidence: the record behind its value, and how to judge it. */
async function loadEvidence(machine, index) {
  const { commits } = await loadCatalogue(machine);
  if (!commits[index].hasEvidence) return [];
  const packed = atob(await load(`${machine.folder}/evidence/${index}.js`));
  const bytes = new Response(Uint8Array.from(packed, (character) => character.charCodeAt(0)));
  const unpacked = new Response(bytes.body.pipeThrough(new DecompressionStream("gzip")));
  const { records, behind } = await unpacked.json();
  return behind.map((each) => each && { record: records[each[0]], threshold: each[1], interval: each[2] });
}
