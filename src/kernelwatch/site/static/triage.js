// The commands that accept a regression, call it noise or open it again.
"use strict";

const LONGEST_NOTE = 2000;

const isFailure = ({ kind }) => kind === "failure";
const seriesOf = ({ series, stored }) => ({ method: series, stored });

/** They name their cases, since a decision without --bench covers the commit's failures too. */
async function decisionCommands(view, change, changes) {
  const { state, commit, fixedAt } = change;
  const canReopen = ["accepted", "noise"].includes(state) && !fixedAt;
  if (state !== "open" && !canReopen) return null;
  const alike = changes.filter(
    (each) => each.state === state && isFailure(each) === isFailure(change),
  );
  const noun = isFailure(change) ? "failure" : "regression";
  const sparesFailures = !isFailure(change) && changes.some(isFailure);
  const kind = state === "noise" ? "dismissed" : state;
  const all = `the ${alike.length} ${kind} ${noun}s${sparesFailures ? " of cases that run" : ""}`;
  const scopes = [
    ...(alike.length > 1 ? [{ text: all, own: alike }] : []),
    { text: `this ${noun}`, own: [change] },
  ];
  const everywhere = await regressionsAt(view.site, commit);

  let [scope] = scopes;
  const boxes = html("div", {});
  const note = html("input", { id: "why", type: "text", maxlength: LONGEST_NOTE });
  const command = (action) => {
    const why = note.value.trim() && ` --note=${shellWord(note.value.trim())}`;
    const cases = benchOptions(...scope.own.map(seriesOf));
    const decision = `kernelwatch triage ${commitWord(commit)} ${action} ${cases}${why}`;
    return ["kernelwatch results fetch", decision, "kernelwatch results store"].join("\n");
  };
  const fillIn = () =>
    refill(
      boxes,
      alsoCovered(view, scope.own, everywhere),
      canReopen
        ? commandBox("reopen", `Open ${scope.text} again:`, command("reopen"))
        : [
            commandBox("accept", `Accept ${scope.text}:`, command("accept")),
            commandBox("noise", `Call ${scope.text} noise:`, command("noise")),
          ],
    );
  note.addEventListener("input", fillIn);
  fillIn();
  const onPick = (at) => {
    scope = scopes[at];
    fillIn();
  };
  const options = scopes.map(({ text }, at) => [String(at), capitalised(text)]);
  return [
    html("h3", {}, "Decide"),
    controls(
      scopes.length > 1 && picker("scope", "About", options, "0", onPick),
      field("Why", note),
    ),
    boxes,
  ];
}

/** As `{machine, change}`. A decision covers every machine. */
async function regressionsAt(site, commit) {
  const ofMachine = async (machine) => {
    const entries = await Promise.all(["open", "fixed"].map((list) => loadWork(machine, list)));
    const entry = entries.flat().find((each) => each.commit.hash === commit);
    const { changes = [] } = entry ? await loadData(machine, `findings/${entry.file}`) : {};
    return changes.filter(({ state }) => state).map((change) => ({ machine, change }));
  };
  return (await Promise.all(site.machines.map(ofMachine))).flat();
}

/** --bench cannot leave out another machine, or the other metrics of a case that it names. */
function alsoCovered(view, own, everywhere) {
  const keyOf = (name, { stored }) => JSON.stringify([name, stored]);
  const named = new Set(own.map((each) => keyOf(each.series, each)));
  const isNamed = (change) =>
    [change.series, change.method].some((name) => named.has(keyOf(name, change)));
  const others = everywhere.filter(({ change }) => isNamed(change) && !own.includes(change));
  const parts = groupBy(others, ({ machine, change }) =>
    [machineKey(machine), isFailure(change)].join(),
  ).map((group) => {
    const [{ machine, change }] = group;
    const what = count(group.length, isFailure(change) ? "failure" : "other change");
    return `${what} on ${machineName(view.site, machine)}`;
  });
  return parts.length > 0 && notice(`Of the same cases, this also covers ${parts.join(" and ")}.`);
}
