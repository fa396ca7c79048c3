// The segments of the displayed track. A label of null is empty time, or with `isMissing` time without data.

import { isSameTime, minBy, TIME_EPSILON } from "./helpers.js";

/** Returns the part of a segment that is inside the span, or false if there is none. */
export function clipToSpan(span, segment) {
  const [start, end] = [Math.max(segment.start, span.start), Math.min(segment.end, span.end)];
  return end - start > TIME_EPSILON && { ...segment, start, end };
}

/** Returns the last of the sorted `segments` that starts at or before `time`, or else the first. */
export function findSegment(segments, time) {
  return segments.findLast((segment) => segment.start <= time + TIME_EPSILON) ?? segments[0];
}

/** Divides `segments` at the unsaved `splits`. `followsSplit` marks the later of two parts with one label. */
export function divideSegments(segments, splits) {
  const parts = segments.flatMap((segment) => {
    const inner = splits.filter((time) => time > segment.start + TIME_EPSILON && time < segment.end - TIME_EPSILON);
    const edges = [segment.start, ...inner.toSorted((a, b) => a - b), segment.end];
    const details = inner.length ? { confidence: null, runnerUp: null } : {};
    return edges.slice(1).map((end, index) => ({ ...segment, ...details, start: edges[index], end }));
  });
  return parts.map((part, index) => {
    const previous = parts[index - 1];
    return { ...part, followsSplit: previous?.label === part.label && previous.isMissing === part.isMissing };
  });
}

/**
 * Returns the segments that can be selected. A bout keeps the parts that reach past the span, so that it is
 * relabelled as a whole. Background and empty time are no bouts, and end with the span.
 */
export function listEditableSegments(view, segments, background) {
  return segments
    .filter((segment) => !segment.isMissing && clipToSpan(view, segment))
    .map((segment) => (segment.label === null || segment.label === background ? clipToSpan(view, segment) : segment))
    .map((segment) => describeRange(view, segment));
}

/** Adds what is known of a time range: whether it is checked, and the model's probabilities. */
export function describeRange(view, range) {
  const { start, end } = range;
  const checkedSeconds = view.decided
    .filter((run) => !run.isUnclear)
    .reduce((sum, run) => sum + Math.max(0, Math.min(end, run.end) - Math.max(start, run.start)), 0);
  const isChecked = end - start - checkedSeconds < TIME_EPSILON;
  const visible = clipToSpan(view, range) || range;
  const uncheckedSeconds = isChecked ? 0 : visible.end - visible.start;
  if (!view.curves) return { ...range, isChecked, priority: uncheckedSeconds, probabilities: new Map() };

  const { time, labels, probabilities: rows, uncertainty } = view.curves;
  const allSteps = [...time.keys()];
  const innerSteps = allSteps.filter((step) => time[step] >= visible.start && time[step] < visible.end);
  const steps = innerSteps.length ? innerSteps : [minBy(allSteps, (step) => Math.abs(time[step] - visible.start))];
  const computeMean = (getValue) => steps.reduce((sum, step) => sum + getValue(step), 0) / steps.length;
  const probabilities = new Map(labels.map((label, index) => [label, computeMean((step) => rows[step][index])]));
  const otherLabels = labels.filter((label) => label !== range.label);
  const runnerUp = range.runnerUp ?? minBy(otherLabels, (label) => -probabilities.get(label));
  const priority = computeMean((step) => uncertainty[step]) * uncheckedSeconds;
  return { ...range, isChecked, priority, runnerUp, probabilities: view.unfamiliar ? new Map() : probabilities };
}

/** Returns the boundaries that can be moved, each with its two adjacent segments. */
export function listBoundaries(view, segments) {
  const isSpanEdge = (time) => isSameTime(time, view.start) || isSameTime(time, view.end);
  return segments
    .slice(1)
    .map((after, index) => ({ time: after.start, before: segments[index], after }))
    .filter(({ before, after }) => !before.isMissing && !after.isMissing)
    .filter(({ time, before, after }) => !(isSpanEdge(time) && (before.label === null || after.label === null)));
}
