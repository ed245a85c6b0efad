// The judge's changes in words.
"use strict";

const STATE_TONES = { open: "bad", accepted: "muted", noise: "muted", fixed: "good" };

const isMove = ({ kind }) => kind === "step" || kind === "drift";

function toneOf({ kind, worse, differs, excuse, isPeer, state }) {
  if (excuse || isPeer || (state && state !== "open")) return "muted";
  return worse ? "bad" : differs ? "warn" : kind === "output" ? "muted" : "good";
}

/** How large it is: "+3.1%", "fails" or "differs". */
function sizeText(change) {
  if (change.kind === "output") return change.state === "fixed" ? "differed" : "differs";
  if (change.kind === "failure") return change.state === "fixed" ? "failed" : "fails";
  return formatChange(change.old, change.new);
}

function changeWords({ kind, worse, differs, confirmed, excuse, state }) {
  if (excuse) return excuse === "unchanged" ? "unexplained" : "not the code's doing";
  const direction = worse ? "worse" : "better";
  const way = { drift: "slow drift", output: "other outputs" }[kind] ?? direction;
  const words = [!confirmed && "suspected", way].filter(Boolean).join(" ");
  const outputs = kind === "output" ? !differs && "checked" : differs && "with other outputs";
  return [words, outputs, state !== "open" && state].filter(Boolean).join(", ");
}

const levelsText = (change) =>
  isMove(change) &&
  `${formatValue(change.old, change.unit)} → ${formatValue(change.new, change.unit)}`;

const causesText = (causes) => withArrows(causes.join("; "));

/** A case's name alone leads to its outputs, so a move that comes with them adds its kind. */
const kindInALink = (change) => (isMove(change) && change.hasOutputs ? change.kind : null);

const findingAddress = (view, change) =>
  view.link("regression", { commit: change.commit, case: change.name, kind: kindInALink(change) });

/** Its size and verdict. A peer's change has no page of its own. */
function changeLink(view, change, ofWhat = "") {
  const text =
    change.kind === "failure"
      ? `failure, ${change.state ?? "of a peer"}`
      : `${isMove(change) ? `${sizeText(change)}${ofWhat} ` : ""}${changeWords(change)}`;
  const href = !change.isPeer && findingAddress(view, change);
  return html(href ? "a" : "span", { href, class: `verdict ${toneOf(change)}` }, text);
}

/** Its tone and its text. */
function stateLabel({ kind, state, confirmed, excuse, worse, differs }) {
  if (!excuse && !worse && differs) return ["warn", "with other outputs"];
  if (!excuse && !worse && kind === "output") return ["muted", "passes its check"];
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
      `Or ${others > 1 ? `one of the ${count(others, "commit")}` : "the commit"} before it, since `,
      commitLink(site, since),
      ".",
    ]
  );
}
