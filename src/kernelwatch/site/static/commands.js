// Commands to copy. A case is `{method, stored}`: its benchmark, and its parameters as asv has them.
"use strict";

const shellWord = (text) => (/^[\w.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** The option that selects just this case. */
function benchOption({ method, stored }) {
  const name = method + (stored.length ? `(${stored.join(", ")})` : "");
  // A dot in place of each quote keeps the pattern readable in a shell.
  const pattern = `^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll("'", ".")}$`;
  return `--bench ${shellWord(pattern)}`;
}

// The full sweep holds every case, whichever run this one came from.
const FULL_SWEEP = "KERNELWATCH_FULL=1 ";

function reproduceCommand(measured, commit) {
  const sweep = commit.hasEvidence ? FULL_SWEEP : "";
  return `${sweep}asv run ${shellWord(`${commit.hash}^!`)} --dry-run ${benchOption(measured)}`;
}

function commandBox(id, label, command) {
  const box = html("pre", { id }, command);
  const onclick = async ({ target }) => {
    getSelection().selectAllChildren(box);
    // Browsers withhold the clipboard from plain http; the command is then at least selected.
    const copied = await navigator.clipboard?.writeText(command).then(
      () => true,
      () => false,
    );
    target.textContent = copied ? "Copied" : "Selected";
  };
  const button = html("button", { onclick, "aria-describedby": id }, "Copy");
  return [label && html("p", {}, label), html("div", { class: "command" }, box, button)];
}
