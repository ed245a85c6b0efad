// Commands to copy. A case is `{method, stored}`: its benchmark, and its parameters as asv has them.
"use strict";

const shellWord = (text) => (/^[\w.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

const commitWord = (hash) => shellWord(hash.slice(0, 12));

// A dot in place of each quote keeps a pattern readable in a shell.
const patternFor = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll("'", ".");

/** The options that select just these cases, one for each benchmark. */
function benchOptions(...cases) {
  return groupBy(cases, ({ method, stored }) => `${method} ${stored.length}`)
    .map((group) => {
      const [{ method, stored }] = group;
      const values = distinct(group.map((each) => patternFor(each.stored.join(", "))));
      const any = values.length > 1 ? `(${values.join("|")})` : values[0];
      return `--bench ${shellWord(`^${patternFor(method)}${stored.length ? `\\(${any}\\)` : ""}$`)}`;
    })
    .join(" ");
}

// The full sweep holds every case, whichever run this one came from.
const FULL_SWEEP = "KERNELWATCH_FULL=1 ";

function reproduceCommand(measured, commit) {
  const sweep = commit.hasEvidence ? FULL_SWEEP : "";
  return `${sweep}asv run ${shellWord(`${commit.hash}^!`)} --dry-run ${benchOptions(measured)}`;
}

const COPIED_MILLISECONDS = 1500;

function commandBox(id, label, command) {
  const box = html("pre", { id }, command);
  let timer = null;
  const onclick = async ({ target }) => {
    getSelection().selectAllChildren(box);
    // Browsers withhold the clipboard from plain http; the command is then at least selected.
    const copied = await navigator.clipboard?.writeText(command).then(
      () => true,
      () => false,
    );
    // The clipboard holds one command, and the next copy needs an answer of its own.
    for (const each of document.querySelectorAll(".command button")) each.textContent = "Copy";
    target.textContent = copied ? "Copied" : "Selected";
    clearTimeout(timer);
    timer = setTimeout(() => (target.textContent = "Copy"), COPIED_MILLISECONDS);
  };
  const button = html("button", { onclick, "aria-describedby": id }, "Copy");
  return [label && html("p", {}, label), html("div", { class: "command" }, box, button)];
}
