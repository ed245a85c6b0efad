// How two results' outputs differ. It follows compare/digests.py and the files that it imports,
// which give the reasons, and a test holds the two together.
"use strict";

const MOST_OUTPUTS = 8;

/** A text for each output that differs, or null if the two digests cannot be compared. */
function outputDifferences(before, after) {
  if (!before || !after || before.inputs !== after.inputs) return null;
  const namesake = (outputs, { name }) => outputs.find((each) => each.name === name);
  const kept = before.outputs.filter((each) => namesake(after.outputs, each));
  const olds = after.outputs.length === MOST_OUTPUTS && kept.length ? kept : before.outputs;
  let moved = after.outputs.filter((each) => !namesake(olds, each));
  return olds.flatMap((old) => {
    const now = namesake(after.outputs, old) ?? moved.find(({ form }) => form === old.form);
    moved = moved.filter((each) => each !== now);
    return sketchDifference(old, now) || [];
  });
}

function sketchDifference(old, now) {
  const { name, form, tolerance } = old;
  if (!now) return `${name} is no longer returned or written`;
  if (form !== now.form) return `${name} is ${now.form}, and was ${form}`;
  if (old.not_finite !== now.not_finite) {
    const values = now.not_finite === 1 ? "1 value that is" : `${now.not_finite} values that are`;
    return `${name} has ${values} NaN, infinite or never written, and had ${old.not_finite}`;
  }
  const error = sketchError(old, now);
  if (error <= tolerance) return null;
  if (error === Infinity) return `${name} has other values`;
  const rounding = tolerance > 1e-11 ? ` (rounding explains ${shareText(tolerance)})` : "";
  return `${name} is off by ${shareText(error)}${rounding}`;
}

function sketchError(...sketches) {
  const [[norm, ...ours], [otherNorm, ...theirs]] = sketches.map(({ numbers, exponent }) =>
    numbers.map((each) => each * 2 ** exponent),
  );
  const apart = Math.hypot(...ours.map((each, at) => each - theirs[at])) / Math.sqrt(ours.length);
  const distance = Math.max(apart, Math.abs(otherNorm - norm));
  return distance && distance / norm;
}

function shareText(number) {
  if (1e-4 <= number && number < 9) return `${Number((100 * number).toPrecision(3))}%`;
  return `${number.toExponential(1).replace(/e(.)(\d)$/, "e$10$2")} of its size`;
}
