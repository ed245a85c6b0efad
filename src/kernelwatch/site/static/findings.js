// The judge's changes in words.
"use strict";

const STATE_TONES = { open: "bad", accepted: "muted", noise: "muted", fixed: "good" };

function toneOf({ worse, excuse, isPeer, state }) {
  if (excuse || isPeer || (state && state !== "open")) return "muted";
  return worse ? "bad" : "good";
}

/** How large it is: "+3.1%", or "fails". */
function sizeText(change) {
  if (change.kind === "failure") return change.state === "fixed" ? "failed" : "fails";
  return formatChange(change.old, change.new);
}

function changeWords({ kind, worse, confirmed, excuse, state }) {
  if (excuse) return excuse === "unchanged" ? "unexplained" : "not the code's doing";
  const way = kind === "drift" ? "slow drift" : worse ? "worse" : "better";
  const words = [!confirmed && "suspected", way].filter(Boolean).join(" ");
  return [words, state !== "open" && state].filter(Boolean).join(", ");
}

const levelsText = (change) =>
  change.kind !== "failure" &&
  `${formatValue(change.old, change.unit)} → ${formatValue(change.new, change.unit)}`;

const causesText = (causes) => withArrows(causes.join("; "));

const findingAddress = (view, change) =>
  view.link("regression", { commit: change.commit, case: change.name });

/** Its size and verdict. A peer's change has no page of its own. */
function changeLink(view, change, ofWhat = "") {
  const text =
    change.kind === "failure"
      ? `failure, ${change.state ?? "of a peer"}`
      : `${sizeText(change)}${ofWhat} ${changeWords(change)}`;
  const href = !change.isPeer && findingAddress(view, change);
  return html(href ? "a" : "span", { href, class: `verdict ${toneOf(change)}` }, text);
}

/** Its tone and its text. */
function stateLabel({ state, confirmed, excuse, worse }) {
  const isSuspected = !confirmed && !excuse && (state ?? "open") === "open";
  return excuse
    ? ["muted", "not a regression"]
    : isSuspected
      ? ["warn", worse ? "suspected" : "suspected improvement"]
      : [STATE_TONES[state] ?? "good", state ?? "improvement"];
}

const stateBadges = (change) => [
  badge(...stateLabel(change)),
  change.quarantined && [" ", badge("muted", "quarantined")],
];

const metricSuffix = ({ metric }) =>
  metric !== "value" && ` · ${metricName({ key: metric }).toLowerCase()}`;

/** Whether the commit is the culprit, or only the last of those that may be. */
function culpritNote(site, { kind, since, others }) {
  if (kind === "drift") return "A slow drift from the best level, with no single culprit.";
  return (
    others > 0 && [
      `Or one of the ${count(others, "commit")} before it, since `,
      commitLink(site, since),
      ".",
    ]
  );
}
