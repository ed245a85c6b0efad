// What happened to the lines of a history, as lists: changes, new machine code, and the rest.
"use strict";

const EVENTS_UNFOLDED = 15;

function eventsSection({ view, metric, commits, lines, marks, visible }) {
  const eventsOf = (listOf) =>
    lines
      .flatMap((line) => listOf(line).map((event) => ({ ...event, line })))
      .filter(({ at }) => visible[0] <= at && at <= visible.at(-1))
      .sort((a, b) => b.at - a.at);
  const pointLink = ({ line, at }) => {
    const href = view.changed(pointValues(commits, line, at));
    return html("a", { href, "data-reveal": "reading" }, line.name);
  };
  const [changes, allChanges] = limited(
    view,
    "changes",
    eventsOf((line) => line.changes),
    EVENTS_UNFOLDED,
  );
  const [edits, allEdits] = limited(
    view,
    "edits",
    eventsOf((line) => line.marks.code),
    EVENTS_UNFOLDED,
  );
  const numbered = marks.map((mark, position) => ({ ...mark, number: position + 1 })).reverse();
  const [others, allOthers] = limited(view, "marks", numbered, EVENTS_UNFOLDED);

  const changeRows = changes.map((change) => ({
    cells: [
      commitLine(view.site, commits[change.at]),
      pointLink(change),
      changeLink(view, change, metric.isRate ? " in time" : ""),
      levelsText(change),
      causesText(change.causes),
    ],
  }));
  const editRows = edits.map((mark) => ({
    cells: [commitLine(view.site, commits[mark.at]), pointLink(mark), markText(mark)],
  }));
  const otherItems = others.map((mark) =>
    html(
      "li",
      { value: mark.number },
      commitLink(view.site, commits[mark.at].hash),
      ` ${markText(mark)}`,
    ),
  );
  const columns = ["Commit", "Line", "Change", { number: "Level" }, "Cause"];
  return section(
    "events",
    "Changes",
    changes.length
      ? table("Changes", columns, changeRows, { id: "changes", class: "stacked" })
      : remark("None found in these lines."),
    allChanges,
    edits.length > 0 && [
      html("h3", {}, "Where the machine code or a launch changed"),
      table("Machine code", ["Commit", "Line", "What changed"], editRows, {
        id: "edits",
        class: "stacked",
      }),
      allEdits,
    ],
    others.length > 0 && [
      html("h3", {}, "Dotted lines: what else changed"),
      html("ol", { id: "marks" }, otherItems),
      allOthers,
    ],
  );
}
