// The landing page: what needs attention on a machine, the largest first.
"use strict";

const STALE_AFTER_DAYS = 3;
const ENTRIES_UNFOLDED = 25;

const isStale = ({ overview }) =>
  Date.now() / 1000 - overview.latest.measured > STALE_AFTER_DAYS * SECONDS_PER_DAY;

async function overviewPage(view) {
  const { site, machine } = view;
  const failing =
    machine.overview.failing.length > 0 &&
    section(
      "failing",
      "Failing, with no commit to blame",
      machine.overview.failing.map((each) => failingEntry(view, each)),
    );
  const place = [machine.environment, machine.branch].filter(Boolean).join(" · ");
  return {
    title: "Overview",
    content: [
      heading(machine.name, " ", html("span", { class: "muted place" }, place)),
      latestNote(view),
      elsewhereNote(view),
      await workSection(view, failing),
      failing,
      site.machines.length > 1 && machinesSection(view),
      problemsSection(site),
    ],
  };
}

function latestNote({ site, machine }) {
  const { latest, commitCount, caseCount } = machine.overview;
  return html(
    "div",
    { id: "latest" },
    html(
      "p",
      { class: "muted" },
      isStale(machine) && [badge("warn", "stale"), " "],
      `Measured ${formatAge(latest.measured)}`,
      html("span", { class: "wide" }, latest.hardware && ` on ${latest.hardware}`),
      " at ",
      commitLink(site, latest.hash),
      html("span", { class: "wide" }, latest.subject && ` ${latest.subject}`),
      `. ${count(caseCount, "case")}, ${count(commitCount, "commit")}. `,
      latest.newerCommits > 0 &&
        `${machine.branch} is ${count(latest.newerCommits, "commit")} ahead of it.`,
    ),
    latest.isCpuOnly &&
      notice(
        "This machine has no GPU. Times come from the host's clock, and cases that need a GPU were skipped.",
      ),
  );
}

/** The table of machines may be a long way down. */
function elsewhereNote(view) {
  const links = view.site.machines
    .filter((each) => each !== view.machine && each.overview.counts.open > 0)
    .map((each, at) => [
      at > 0 && ", ",
      html(
        "a",
        { href: view.link("overview", { machine: machineKey(each) }) },
        `${each.overview.counts.open} on ${machineName(view.site, each)}`,
      ),
    ]);
  return links.length > 0 && html("p", { id: "elsewhere" }, "Open elsewhere: ", links, ".");
}

/** Hides the section's entries that lack a word, and returns how many are left. */
function narrowFailing(failing, words) {
  if (!failing) return 0;
  const entries = [...failing.querySelectorAll("article")];
  for (const entry of entries) {
    const lines = [...entry.children].map(({ textContent }) => textContent);
    entry.hidden = !holdsAll(searchable(lines), words);
  }
  const left = entries.filter(({ hidden }) => !hidden).length;
  failing.hidden = !left;
  return left;
}

async function workSection(view, failing) {
  const { machine } = view;
  const { counts, commitCount } = machine.overview;
  const list = view.choose("list", [...WORK_LISTS.keys()]);
  const options = [...WORK_LISTS].map(([key, [name, tone]]) => {
    return [key, counts[key] === 1 ? name.replace(/s$/, "") : name, counts[key], tone];
  });
  const row = tabs(view, "list", options, list);
  const body = html("div", { id: "entries", "aria-live": "polite" });
  const whenEmpty =
    commitCount === 1
      ? "Only one commit has been measured, so there is nothing to compare yet."
      : WORK_LISTS.get(list)[2];
  let latestWords = null;
  // A search looks through all of the lists, and the failures below them.
  const fillIn = async (words) => {
    latestWords = words;
    const isSearch = words.length > 0;
    const entries = isSearch
      ? await searchWork(machine, words)
      : (await loadWork(machine, list)).filter(({ lists }) => lists.includes(list));
    if (words !== latestWords) return;
    const [shown, showAll] = limited(view, "rows", entries, ENTRIES_UNFOLDED);
    const matches = entries.length + narrowFailing(failing, words);
    row.classList.toggle("searching", isSearch);
    refill(
      body,
      isSearch
        ? remark(`${count(matches, "match", "matches")} in all of the lists.`)
        : !entries.length && remark(whenEmpty),
      !isSearch &&
        list === "suspected" &&
        entries.length > 0 &&
        remark("These need more results or a recheck. Until then they raise no alert."),
      !isSearch &&
        list === "excused" &&
        entries.length > 0 &&
        remark(
          "These are no commit's doing: the machine, the card or the timer changed, or nothing did.",
        ),
      shown.map((entry) => workEntry(view, entry)),
      showAll,
    );
  };
  await fillIn(searchWords(view.get("search")));
  const onSearch = (words) => fillIn(words).catch((error) => refill(body, notice(error.message)));
  const search =
    [...Object.values(counts), failing].some(Boolean) &&
    searchBox(view, "Search all lists", onSearch);
  return section(
    "regressions",
    null,
    html("div", { class: "toolbar" }, html("h2", {}, "Regressions"), search),
    row,
    body,
  );
}

function machinesSection(view) {
  const rows = view.site.machines.map((machine) => {
    const { latest, counts, failing } = machine.overview;
    const link = {
      href: view.link("overview", { machine: machineKey(machine) }),
      "aria-current": machine === view.machine && "true",
    };
    const tally = (number, tone) => (number ? html("strong", { class: tone }, number) : "0");
    return {
      class: machine === view.machine && "chosen",
      cells: [
        html("a", link, machineName(view.site, machine)),
        tally(counts.open, "bad"),
        tally(counts.suspected, "warn"),
        tally(
          failing.reduce((total, group) => total + group.count, 0),
          "bad",
        ),
        commitLink(view.site, latest.hash),
        [formatAge(latest.measured), " ", isStale(machine) && badge("warn", "stale")],
      ],
    };
  });
  const tallies = ["Open", "Suspected", "Other failures"].map((number) => ({ number }));
  const columns = ["Machine", ...tallies, "Latest commit", "Measured"];
  return section(
    "machines",
    "All machines",
    table("Machines", columns, rows, { class: "stacked" }),
  );
}

function failingEntry(view, { benchmark, reason, commit, since, count: total, cases }) {
  const links = cases.map((params, at) => [
    at > 0 && "; ",
    html(
      "a",
      { href: caseAddress(view, { benchmark, params }, commit) },
      caseName(params) || "history",
    ),
  ]);
  return html(
    "article",
    {},
    html("h3", {}, breakable(benchmark)),
    reason && html("p", { class: "reason bad" }, reason),
    html("p", {}, links, total > cases.length && ` and ${total - cases.length} more`),
    html("p", { class: "muted small" }, "Since ", commitLine(view.site, since)),
  );
}
