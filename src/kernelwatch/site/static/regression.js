// One commit's changes: the finding, its cause, its state, and the commands to act on it.
"use strict";

const CHANGES_UNFOLDED = 30;

async function regressionPage(view) {
  const entry = await chooseEntry(view);
  const { site, machine } = view;
  const { commit, changes, isSweeping } = await loadData(machine, `findings/${entry.file}`);
  view.pin("commit", commit.hash);
  const wanted = view.get("case");
  const named = changes.filter(({ name }) => wanted === null || name === wanted);
  // A case can have both other outputs and another time.
  const change = named.find(({ kind }) => kind === view.get("kind")) ?? named[0];
  if (!change)
    throw new Gone(`${shortHash(commit.hash)} is no longer blamed for a change in ${wanted}.`, [
      "case",
    ]);
  view.pin("case", change.name);
  const title = commit.subject || shortHash(commit.hash);
  return {
    title,
    content: [
      heading(title),
      html(
        "p",
        { id: "culprit", class: "muted" },
        commitLink(site, commit.hash),
        ` on ${formatDay(commit.date)}, measured on ${machineName(site, machine)}. `,
        culpritNote(site, change),
        change.kind === "step" &&
          String(change.bounds) !== String([change.since, change.commit]) &&
          ` This is the likeliest place; noise allows ${change.bounds.map(shortHash).join("..")}.`,
      ),
      findingSection(view, change, isSweeping),
      change.sumsAt && (await workloadSections(view, change.sumsAt)),
      changes.length > 1 && casesSection(view, changes, change),
      change.rechecks.length > 0 && rechecksSection(site, change),
      commandsSection(change, await decisionCommands(view, change, changes)),
    ],
  };
}

/** An address may leave out the machine, and may name a commit that a bisection has since cleared. */
async function chooseEntry(view) {
  const wanted = view.get("commit")?.toLowerCase();
  const instead = view.link("overview");
  if (!wanted) throw new Gone("The link names no commit.", [], instead);
  const tests = [
    ({ commit }) => commit.hash.startsWith(wanted),
    ({ measuredAt }) => measuredAt.some((hash) => hash.startsWith(wanted)),
  ];
  for (const test of tests) {
    for (const list of ["open", "fixed"]) {
      for (const machine of view.machines) {
        const found = (await loadWork(machine, list)).filter(test);
        if (!found.length) continue;
        const culprits = distinct(found.map(({ commit }) => commit.hash));
        if (test === tests[0] && culprits.length > 1)
          throw new Gone(`${culprits.length} commits start with ${wanted}.`, [], instead);
        const entry = found.find(({ lead }) => lead.name === view.get("case")) ?? found[0];
        if (test !== tests[0])
          view.notes.push(
            `This was first seen at ${shortHash(wanted)}. A recheck has since traced it to ${shortHash(entry.commit.hash)}.`,
          );
        view.machine = machine;
        return entry;
      }
    }
  }
  const message = `No change is listed at commit ${shortHash(wanted)}. Later results may have cleared it, or moved it to another commit.`;
  throw new Gone(message, [], instead);
}

function findingSection(view, change, isSweeping) {
  const { site } = view;
  const { benchmark, metric, params, state, note, fixedAt, decidedAt, causes } = change;
  const pair = { benchmark, before: change.before, after: change.after };
  return html(
    "section",
    { id: "finding", tabindex: -1 },
    html(
      "p",
      { class: "headline" },
      html("strong", { class: `verdict ${toneOf(change)}` }, sizeText(change)),
      " ",
      muted(levelsText(change)),
      " ",
      stateBadges(change),
    ),
    html(
      "p",
      {},
      breakable(benchmark),
      metricSuffix(change),
      " ",
      html("strong", {}, caseName(params)),
    ),
    state === "fixed" && html("p", { id: "fix" }, "Fixed at ", commitLine(site, fixedAt)),
    (note || decidedAt) &&
      html(
        "p",
        { class: "note" },
        note,
        decidedAt && muted(`${note ? " " : ""}Decided on ${formatDay(decidedAt)}.`),
      ),
    html("h2", {}, "Cause"),
    causes.length
      ? bullets(causes.map(withArrows), { id: "causes", class: "causes" })
      : remark("These results have no evidence that could tell."),
    isSweeping &&
      notice("So many benchmarks moved at once that the machine or a dependency may be the cause."),
    change.assumption && remark(change.assumption),
    change.kernels && kernelTable(change.kernels),
    controls(
      html(
        "a",
        { id: "its-history", href: caseAddress(view, { benchmark, metric, params }, change.after) },
        "History and evidence",
      ),
      html(
        "a",
        { id: "its-comparison", href: view.link("compare", pair) },
        `Compare with ${shortHash(change.before)}`,
      ),
    ),
  );
}

function casesSection(view, changes, chosen) {
  const [shown, showAll] = limited(view, "rows", changes, CHANGES_UNFOLDED);
  const hasSeveral = distinct(changes.map(({ benchmark }) => benchmark)).length > 1;
  const rows = shown.map((change) => {
    const link = {
      href: view.changed({ case: change.name, kind: kindInALink(change) }),
      "data-reveal": "finding",
      "aria-current": change === chosen && "true",
    };
    const name = (hasSeveral || !change.params.length) && [breakable(change.benchmark), " "];
    return {
      class: change === chosen && "chosen",
      cells: [
        html("a", link, name, caseName(change.params), metricSuffix(change)),
        html("strong", { class: toneOf(change) }, sizeText(change)),
        levelsText(change),
        stateBadges(change),
      ],
    };
  });
  const columns = ["Case", { number: "Change" }, { number: "Level" }, "State"];
  const title = `${count(changes.length, "change")} at this commit`;
  return section("cases", title, table("Cases", columns, rows, { class: "stacked" }), showAll);
}

function rechecksSection(site, { rechecks }) {
  const rows = rechecks.map(({ before, after, verdict, ratio, checkedAt, isProof }) => ({
    class: isProof && "chosen",
    cells: [
      [commitLink(site, before), "..", commitLink(site, after)],
      [verdict, isProof && muted(", which confirms it")],
      ratio !== null && formatChange(1, ratio),
      formatDay(checkedAt),
    ],
  }));
  const columns = ["Commits", "The gate's verdict", { number: "Change" }, "Checked"];
  return section("rechecks", "Rechecks", table("Rechecks", columns, rows, { class: "stacked" }));
}

function commandsSection(change, decisions) {
  const { kind, state, commit, bounds, isListed } = change;
  const measure = (name, ends) =>
    `${isListed ? "" : FULL_SWEEP}kernelwatch ${name} ${ends.map(commitWord).join(" ")} ${benchOptions(change)}`;
  const ends = kind === "drift" ? bounds : [change.since, commit];
  const isNarrow = change.others === 0 && String(bounds) === String(ends);
  return section(
    "commands",
    "What to do",
    commandBox("explain", "See how the machine code changed:", measure("explain", ends)),
    state &&
      kind !== "drift" &&
      commandBox(
        "bisect",
        isNarrow ? "Measure both commits again:" : "Find the commit:",
        measure("bisect", bounds),
      ),
    decisions,
  );
}
