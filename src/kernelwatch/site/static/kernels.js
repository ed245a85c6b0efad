// The launches of a call before and after a change, as site/kernels.py lists them.
"use strict";

const CODE_TONES = {
  changed: "bad",
  added: "bad",
  dropped: "warn",
  same: "muted",
  unknown: "muted",
};

function kernelTable({ rows, count: total }) {
  const body = rows.map(({ name, fullName, count: launches, seconds, code, differences }) => ({
    cells: [
      [html("code", { title: fullName }, name), launches > 1 && muted(` × ${launches}`)],
      ...seconds.map((each) => (each === null ? muted("–") : formatValue(each, "seconds"))),
      seconds.every(isNumber) && formatChange(...seconds),
      code && badge(CODE_TONES[code], code),
      withArrows(differences.join(", ")),
    ],
  }));
  const times = ["Before", "After", "Change"].map((number) => ({ number }));
  return [
    table("Kernels", ["Kernel", ...times, "Machine code", "Launch"], body, {
      id: "kernels",
      class: "stacked",
    }),
    total > rows.length && remark(`Those that moved most, of ${total}.`),
    rows.some(({ code }) => code === "unknown") &&
      html(
        "p",
        { class: "muted small" },
        "One of the results has no hash of its machine code. kernelwatch explain compares the instructions.",
      ),
  ];
}
