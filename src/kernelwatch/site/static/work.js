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
  ["excused", ["other moves", null, "No move has been put down to anything but a commit."]],
]);

const loadWork = (machine, list) =>
  loadData(machine, ["open", "suspected"].includes(list) ? "open" : "closed");

const loadAllWork = async (machine) =>
  (await Promise.all([loadWork(machine, "open"), loadWork(machine, "fixed")])).flat();

const workText = ({ commit, lists, lead, words }) =>
  [commit.hash, commit.subject, ...lists, words, ...lead.causes].join("\n");

function workEntry(view, { commit, lead, caseCount }) {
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
        caseCount > 1 && muted(` and ${count(caseCount - 1, "more case")}`),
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
