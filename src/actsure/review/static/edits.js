// The decisions that a rater makes: labels, boundaries, point events, scores, accepting and undoing.

import * as api from "./api.js";
import { openPrompt } from "./dialogs.js";
import {
  clamp,
  formatDuration,
  formatNumber,
  formatTime,
  isSameTime,
  minBy,
  snapTime,
  TIME_EPSILON,
} from "./helpers.js";
import { clipToSpan, findSegment, listBoundaries } from "./segments.js";

const isWithin = (time, { start, end }) => time > start - TIME_EPSILON && time < end + TIME_EPSILON;
const startsWithin = (time, { start, end }) => time > start - TIME_EPSILON && time < end - TIME_EPSILON;
const getFrameDuration = (editor) => 1 / editor.view.grid.rate;

/** Returns the label under which a segment is saved. Empty time is background. */
function getSavedLabel({ track }, { label }) {
  if (label ?? track.background) return label ?? track.background;
  throw new Error("This track has no background, so every part of the span needs a label.");
}

async function saveEdit(editor, fields, statusText) {
  await editor.saveDecision(fields);
  editor.splits = editor.splits.filter((time) => !fields.spans?.some((span) => isWithin(time, span)));
  await editor.refreshSpan();
  editor.showStatus(`Saved: ${statusText}`);
}

/** Gives `label` to a segment or a marked range, by default the selected one. */
export async function setLabel(editor, label, range = editor.selected) {
  if (!range) return editor.showStatus("Select a segment first.");
  const { start, end, isMarked } = range;
  const isSpanEdge = (time) => isSameTime(time, editor.view.start) || isSameTime(time, editor.view.end);
  // A split stays between repetitions, and a newly marked range is a repetition of what it touches.
  const splits = listBoundaries(editor.view, editor.segments)
    .filter(({ time, after }) => after.followsSplit || (isMarked && !isSpanEdge(time)))
    .filter(({ time, before, after }) =>
      isSameTime(time, start) ? before.label === label : isSameTime(time, end) && after.label === label,
    )
    .map(({ time }) => time);
  const previousTarget = editor.target;
  // The range stays selected even if it merges with a neighbour, so that a wrong key can be corrected.
  editor.target = { start, end, label };
  await saveEdit(editor, { spans: [{ label, start, end }], splits }, label).catch((error) => {
    editor.target = previousTarget;
    throw error;
  });
}

export async function moveBoundary(editor, { time: from, before, after }, requestedTime) {
  const to = clamp(snapTime(editor.view.grid, requestedTime), before.start, after.end);
  editor.player.seek(to);
  if (Math.abs(to - from) < getFrameDuration(editor) / 2) return editor.draw();
  if (editor.splits.includes(from)) {
    editor.splits = editor.splits.map((time) => (time === from ? to : time));
    return editor.draw();
  }
  const span = {
    label: getSavedLabel(editor, to > from ? before : after),
    start: Math.min(from, to),
    end: Math.max(from, to),
  };
  const { selected } = editor;
  const selectedNeighbour = [before, after].find((segment) => selected && clipToSpan(selected, segment));
  if (selectedNeighbour) editor.target = { time: selectedNeighbour === before ? to - 2 * TIME_EPSILON : to };
  await saveEdit(editor, { spans: [span], splits: after.followsSplit ? [to] : [] }, `boundary at ${formatTime(to, 2)}`);
}

/** Moves the selected point event, or else the boundary nearest to `time`, to `getTargetTime(its time)`. */
export function moveNearestEdge(editor, time, getTargetTime) {
  if (editor.selectedPoint) return movePoint(editor, editor.selectedPoint, getTargetTime(editor.selectedPoint.time));
  const boundaries = listBoundaries(editor.view, editor.segments);
  const visible = boundaries.filter((boundary) =>
    isWithin(boundary.time, { start: editor.view.window[0], end: editor.view.window[1] }),
  );
  const boundary = minBy(visible, (candidate) => Math.abs(candidate.time - time));
  if (!boundary) return editor.showStatus("No boundary here. Split, then label a part.");
  return moveBoundary(editor, boundary, getTargetTime(boundary.time));
}

export function splitSegment(editor, time) {
  const segment = findSegment(editor.editableSegments, time);
  if (!segment || time < segment.start + TIME_EPSILON || time > segment.end - TIME_EPSILON) {
    return editor.showStatus("Move the playhead into a segment of the span to split it.");
  }
  editor.splits.push(time);
  editor.selectTarget({ time });
  editor.showStatus("Split. Label a part, or accept both as repetitions.");
}

/** Removes the split that is nearest to `time`. */
export function joinSegments(editor, time) {
  const splits = listBoundaries(editor.view, editor.segments).filter(({ after }) => after.followsSplit);
  const split = minBy(splits, (candidate) => Math.abs(candidate.time - time));
  if (!split) return editor.showStatus("There are no touching repetitions to join.");
  editor.target = { time: split.time };
  if (editor.splits.includes(split.time)) {
    editor.splits = editor.splits.filter((other) => other !== split.time);
    editor.draw();
    return editor.showStatus("Joined");
  }
  const [start, end] = [split.time - getFrameDuration(editor), split.time + getFrameDuration(editor)];
  return saveEdit(editor, { spans: [{ label: split.after.label, start, end }] }, "joined");
}

const isSamePoint = (first, second) => first.label === second.label && isSameTime(first.time, second.time);

/** Saves the track's point events without `removed` and with `added`, either of which may be null. */
function replacePoint(editor, removed, added, statusText) {
  const times = [removed, added].filter(Boolean).map(({ time }) => time);
  const range = { start: Math.min(...times), end: Math.max(...times) + getFrameDuration(editor) / 2 };
  const isReplaced = (point) => [removed, added].some((other) => other && isSamePoint(point, other));
  const points = editor.points.filter((point) => startsWithin(point.time, range) && !isReplaced(point));
  const fields = { point_span: [range.start, range.end], points: added ? [...points, added] : points };
  return saveEdit(editor, fields, statusText);
}

export const addPoint = (editor, label, time) =>
  replacePoint(editor, null, { label, time }, `${label} at ${formatTime(time, 2)}`);

export async function movePoint(editor, point, requestedTime) {
  editor.player.seek(snapTime(editor.view.grid, requestedTime));
  const moved = { ...point, time: editor.player.frameTime };
  if (isSamePoint(point, moved)) return editor.draw();
  editor.target = { point: moved };
  await replacePoint(editor, point, moved, `${point.label} at ${formatTime(moved.time, 2)}`);
}

export function removeSelection(editor) {
  const { selectedPoint: point, track } = editor;
  if (point) return replacePoint(editor, point, null, `${point.label} deleted`);
  return track.background && setLabel(editor, track.background);
}

/** Returns how the span was selected. One that the rater has cut is no longer the offered sample. */
function getSelection({ view: { start, end }, offer, mode, state }) {
  if (mode === "recording") return { start, end, method: "exhaustive" };
  if (offer && (mode === "audit" || (isWithin(offer.start, { start, end }) && isWithin(offer.end, { start, end }))))
    return offer;
  return { start, end, method: state.command === "review" ? "model" : "manual" };
}

function showFollowingSpan(editor) {
  const { recording, track, start, end } = editor.view;
  const previous = { recording, track, start, end, selection: editor.offer };
  return editor.showNextSpan({ previous, recording, start, length: editor.spanLength });
}

async function answerSpan(editor, fields, verb) {
  const { start, end } = editor.view;
  // A span without data has no editable segments, so there is nothing to decide.
  const hasData = editor.editableSegments.length > 0;
  if (hasData) await editor.saveDecision({ ...fields, selection: getSelection(editor) });
  await showFollowingSpan(editor);
  editor.showStatus(hasData ? `Saved: ${verb} ${formatDuration(end - start)}` : "");
}

export function acceptSpan(editor) {
  const { view, track } = editor;
  const spans = editor.editableSegments.map((segment) => {
    const { start, end } = clipToSpan(view, segment);
    return { label: getSavedLabel(editor, segment), start, end };
  });
  const splits = editor.segments.filter(
    (segment) => segment.followsSplit && segment.label && isWithin(segment.start, view),
  );
  const points = editor.points.filter(({ time }) => startsWithin(time, view));
  const pointFields = track.labels.some(({ isPoint }) => isPoint) && { point_span: [view.start, view.end], points };
  return answerSpan(editor, { spans, splits: splits.map(({ start }) => start), ...pointFields }, "accepted");
}

export function skipSpan(editor) {
  if (editor.mode === "scores") return showFollowingSpan(editor);
  return answerSpan(
    editor,
    { spans: [{ label: null, start: editor.view.start, end: editor.view.end }] },
    "passed over",
  );
}

/** Saves the score in `text`, with a decimal point or comma. */
export async function saveScore(editor, text) {
  if (!editor.score) return showFollowingSpan(editor);
  const value = text.trim() ? Number(text.replace(",", ".").replace("−", "-")) : NaN;
  if (!Number.isFinite(value)) throw new Error("Enter the score as a number, such as 7.5.");
  await editor.saveDecision({ score: { value, start: editor.score.start, end: editor.score.end } });
  await (editor.mode === "scores" ? showFollowingSpan(editor) : editor.refreshSpan());
  editor.showStatus(`Saved: score ${formatNumber(value, 6)}`);
}

/** Undoes this tab's last decision. One from another tab or session needs a confirmation. */
export async function undoLastEdit(editor, targetId) {
  if (editor.view && editor.splits.length && !targetId) {
    editor.splits.pop();
    editor.draw();
    return editor.showStatus("Undone");
  }
  const { undone, candidate, state } = await api.postJson("undo", { tab: editor.tab, target_id: targetId });
  if (candidate) {
    const { id, rater, timestamp, span } = candidate;
    const location =
      editor.mode === "audit" ? "" : ` on ${span.recording}, ${formatTime(span.start)} to ${formatTime(span.end)}`;
    return openPrompt({
      title: "Undo a decision from another tab or session?",
      text: `This tab has nothing left to undo. The last decision is by ${rater ?? "an unnamed rater"}${location}, at ${new Date(timestamp).toLocaleString()}.`,
      buttons: { "Undo it": () => editor.runAction(() => undoLastEdit(editor, id), true) },
      focusesCancel: true,
    });
  }
  if (!undone) return editor.showStatus("There is nothing to undo.");
  editor.state = state;
  const isDisplayed = ["recording", "track", "start", "end"].every((key) => editor.view?.[key] === undone.span[key]);
  await (isDisplayed ? editor.refreshSpan() : editor.showSpan(undone.span));
  editor.showStatus("Undone");
}
