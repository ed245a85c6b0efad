// Where a case's machine code, launches or system changed, as site/marks.py found them.
"use strict";

const MARK_NAMES = { code: "machine code changed", launch: "launch changed" };

/** `{code, system}`, each a list of `{at, kind, differences}`. */
async function loadMarks(machine, benchmark, track) {
  const { lists, cases } = await loadData(machine, `marks/${benchmark.number}`);
  const [code, system] = cases[track.case].map((number) => lists[number]);
  return { code, system };
}

const markText = ({ differences }) => withArrows(differences.join("; "));
