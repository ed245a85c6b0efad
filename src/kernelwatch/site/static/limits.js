// The hardware limit of each point of a sweep, and the lines that these limits make.
"use strict";

const LIMITED_METRICS = ["value", "bandwidth", "tflops", "limit_share", "speedup"];
// Each process measures the limit anew.
const SAME_LIMIT = 0.02;

/** What `value` would be at the limit, of which the case reaches `percent`. */
function limitOf(metric, value, percent) {
  const share = LIMITED_METRICS.includes(metric.key) ? percent / 100 : NaN;
  const limit = metric.higherIsBetter ? value / share : value * share;
  return limit > 0 && isNumber(limit) ? limit : NaN;
}

/** Lines share a limit only where theirs agree: FP8 and bf16 products, for one, have two. */
function limitLines(lines) {
  const limited = ({ points }) => points.filter(({ limit }) => isNumber(limit));
  const agree = (line, other) =>
    limited(line).every(({ at, limit }) =>
      limited(other).every(
        (point) => point.at !== at || Math.abs(point.limit / limit - 1) < SAME_LIMIT,
      ),
    );
  const groups = [];
  const bounded = lines.filter((line) => limited(line).length);
  for (const line of bounded) {
    const group = groups.find((members) => members.every((other) => agree(line, other)));
    if (group) group.push(line);
    else groups.push([line]);
  }
  // Grey lines are told apart by their dashes alone.
  const haveOwnDashes = distinct(groups.map(([{ look }]) => look.dash)).length === groups.length;
  return groups.map((members) => {
    // The shortest description that fits the members and no other line.
    const fits = (part) =>
      bounded.every(
        (line) => members.includes(line) === members.some((each) => each[part] === line[part]),
      );
    const part = ["variant", "provider"].find(fits) ?? "name";
    const whose = distinct(members.map((each) => each[part])).join(
      part === "provider" ? ", " : "; ",
    );
    const isByVariant = groups.length === 1 || (part === "variant" && haveOwnDashes);
    const isDotted = part === "provider" && !isByVariant;
    return {
      name: groups.length === 1 ? "hardware limit" : `hardware limit for ${whose}`,
      members,
      points: groupBy(members.flatMap(limited), ({ at }) => at)
        .map((points) => ({ at: points[0].at, value: median(points.map(({ limit }) => limit)) }))
        .sort((a, b) => a.at - b.at),
      look: {
        colour: isByVariant ? themeColour("muted") : `${members[0].look.colour}a0`,
        dash: groups.length === 1 ? "solid" : isDotted ? DASHES[2] : members[0].look.dash,
      },
    };
  });
}
