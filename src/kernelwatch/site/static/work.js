// The work list of a machine: each commit's changes, by what became of them.
"use strict";

// Each with its name on a tab, its tone, and what it says when it is empty.
const WORK_LISTS = new Map([
  ["open", ["open", "bad", "No confirmed regression is open."]],
  ["suspected", ["suspected", "warn", "No regression awaits confirmation."]],
  ["accepted", ["accepted", null, "No regression has been accepted."]],
  ["noise", ["noise", null, "No regression has been found to be noise."]],
  ["fixed", ["fixed", null, "No regression has been fixed."]],
  ["failures", ["past failures", null, "No case has failed and recovered."]],
  ["better", ["improvements", null, "No improvement has been found."]],
  ["excused", ["other moves", null, "Every move is a regression or a plain improvement."]],
]);

const loadWork = (machine, list) =>
  loadData(machine, ["open", "suspected"].includes(list) ? "open" : "closed");

/** All that an entry shows if the change leads it, and the names that commands print. */
const changeText = ({ commit, lists }, change) =>
  searchable(
    [commit.hash, commit.subject, formatDay(commit.date)],
    lists.map((list) => [list, WORK_LISTS.get(list)[0]]),
    [change.name, change.benchmark, metricSuffix(change), change.metric],
    change.params.map((pair) => pair.join("=")),
    [sizeText(change), levelsText(change), stateLabel(change)[1], change.causes, change.note],
    change.quarantined && "quarantined",
    change.fixedAt && ["Fixed at", change.fixedAt.hash, change.fixedAt.subject],
  );

/** The entries with a change that holds all the words. The one that fits best leads each. */
async function searchWork(machine, words) {
  const fit = ({ params, metric }) => [
    -params.reduce((total, pair) => total + mentionOf(words, ...pair), 0),
    metric !== "value",
  ];
  const found = (await loadData(machine, "search")).flatMap((entry) => {
    entry.texts ??= entry.changes.map((change) => changeText(entry, change));
    const matching = entry.changes.filter((_, at) => holdsAll(entry.texts[at], words));
    return matching.length ? { ...entry, lead: sortedBy(matching, fit)[0] } : [];
  });
  return sortedBy(found, ({ lead }) => fit(lead).slice(0, 1));
}

/** A slowdown is not counted among the failures, nor a failure among the slowdowns. */
function otherCasesText({ lead, caseCount, failingCount }) {
  const isFailure = lead.kind === "failure";
  const alike = isFailure ? failingCount : caseCount - failingCount;
  const parts = [
    alike > 1 && count(alike - 1, "more case"),
    alike < caseCount && count(caseCount - alike, isFailure ? "worse case" : "failing case"),
  ];
  return parts.flatMap((part) => (part ? ` and ${part}` : [])).join(",");
}

function workEntry(view, entry) {
  const { commit, lead } = entry;
  const href = findingAddress(view, lead);
  const culprit = culpritNote(view.site, lead);
  return html(
    "article",
    { class: "entry" },
    html(
      "div",
      { class: "size" },
      html("a", { href, class: `verdict ${toneOf(lead)}` }, sizeText(lead)),
      html("div", { class: "muted small" }, levelsText(lead)),
      html("div", {}, stateBadges(lead)),
    ),
    html(
      "div",
      {},
      html("h3", {}, html("a", { href }, commit.subject || shortHash(commit.hash))),
      html(
        "p",
        {},
        breakable(lead.benchmark),
        metricSuffix(lead),
        " ",
        html("strong", {}, caseName(lead.params)),
        muted(otherCasesText(entry)),
      ),
      lead.causes.length > 0 && html("p", { class: "cause" }, causesText(lead.causes)),
      lead.note && html("p", { class: "note" }, lead.note),
      html(
        "p",
        { class: "muted small" },
        commitLink(view.site, commit.hash),
        ` on ${formatDay(commit.date)}. `,
        culprit && [culprit, " "],
        lead.state === "fixed" && [
          "Fixed at ",
          commitLink(view.site, lead.fixedAt.hash),
          ` ${lead.fixedAt.subject}`,
        ],
      ),
    ),
  );
}
