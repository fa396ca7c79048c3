// The header, the notices, the side panel and the closing screen.

import * as api from "./api.js";
import { createRow } from "./dialogs.js";
import {
  $,
  createElement,
  formatDuration,
  formatNumber,
  formatPercent,
  formatProgress,
  formatTime,
  getThemeValue,
  prepareCanvas,
  replaceChildren,
} from "./helpers.js";
import { getLabelStyle } from "./timeline.js";

const MAX_UPCOMING_SPANS = 5;
const MODE_NAMES = {
  audit: "Audit",
  suggested: "Suggested",
  recording: "Start to end",
  scores: "Scores",
  second_opinion: "Second opinion",
};
const SELECTION_NAMES = { random: "Random sample", model: "Selected by the model" };
const LEARNER_STATUS_NAMES = {
  preparing: "Reading the recordings…",
  training: "Training…",
  ready: "Up to date",
  failed: "Failed",
};
const FINISHED_TEXTS = {
  audit: ["The audit is complete", "Run actsure summary to use the answers.", "Review the predictions"],
  suggested: ["Nothing is left to look at", "Your decisions are saved in the directory.", "Recordings"],
  recording: ["This recording is done", "Every span of it has been answered.", "Choose the next recording"],
  scores: ["Every score is checked", "They are in scores.csv.", "Recordings"],
  second_opinion: [
    "You have answered every span of the other raters",
    "Run actsure agreement to compare the answers.",
    "Continue",
  ],
};

/** Returns the fraction that is done, a sentence about it, and a detail. */
function describeProgress({ state, mode, view }) {
  const { progress, audit, scoreProgress, calibrated, unfamiliar } = state;
  if (audit)
    return [
      audit.answered / audit.total,
      `${audit.answered} of ${audit.total} spans answered`,
      "Predictions and names are hidden",
    ];
  if (mode === "scores") {
    return [
      scoreProgress.checked / scoreProgress.total,
      `${scoreProgress.checked} of ${scoreProgress.total} scores checked`,
      "",
    ];
  }
  const verb = state.command === "label" ? "labelled" : "checked";
  const checkedText = `${formatDuration(progress.checked)} of ${formatDuration(progress.total)} ${verb}`;
  if (mode === "recording" && view)
    return [view.checkedFraction, `${formatProgress(view.checkedFraction)} of this recording ${verb}`, ""];
  if (!progress.expected) return [progress.checked / progress.total, checkedText, ""];
  const fraction = progress.covered / progress.expected;
  const quantityName = calibrated ? "the expected error" : "the model’s uncertainty";
  const remainder = calibrated ? `${formatDuration(progress.left)} of error left` : "not calibrated";
  const excluded = unfamiliar.length ? `, without ${unfamiliar.length} unfamiliar` : "";
  return [fraction, `${formatProgress(fraction)} of ${quantityName} checked`, remainder + excluded];
}

function createTab(text, isCurrent, onclick, ...children) {
  return createElement("button", { ariaPressed: String(isCurrent), onclick }, text, ...children);
}

export function drawHeader(editor) {
  const { state, mode, handlers } = editor;
  document.title = [state.directory, `actsure ${state.command}`].filter(Boolean).join(" – ");
  document.body.classList.toggle("is-audit", mode === "audit");
  document.body.classList.toggle("is-fixed", editor.isSpanFixed);
  document.body.classList.toggle("without-tracks", !state.tracks.length);
  [$("command").textContent, $("directory").textContent] = [state.command, state.directory];
  $("rater").textContent = api.viewer.rater || "Your name";
  $("rater").ariaLabel = `Rater: ${api.viewer.rater || "not named"}`;
  $("report").hidden = state.command === "label";
  const modes = [...new Set([...state.modes, mode])];
  const tabs = modes.map((name) => createTab(MODE_NAMES[name], name === mode, () => handlers.changeMode(name)));
  replaceChildren($("modes"), modes.length > 1 ? tabs : []);
  const [fraction, text, detail] = describeProgress(editor);
  [$("meter").value, $("progress").textContent, $("progress-detail").textContent] = [fraction || 0, text, detail];
}

export function drawNotices({ state, view, error }) {
  const texts = [...(state?.notices ?? []), view?.unfamiliar].filter(Boolean);
  if ([error, ...texts].join("") === $("notices").textContent) return; // A screen reader would repeat them.
  const lines = texts.map((text) => createElement("p", {}, text));
  replaceChildren($("notices"), [error && createElement("p", { className: "error" }, error), ...lines]);
}

export function drawPanels(editor) {
  const { view, state, mode } = editor;
  if (!view) {
    [$("finished-title").textContent, $("finished-text").textContent, $("proceed").textContent] = FINISHED_TEXTS[mode];
    return;
  }
  const { start, end } = view;
  $("recording").textContent = mode === "audit" ? `Audit span ${Number(view.recording) + 1}` : view.recording;
  $("unfamiliar").hidden = !view.unfamiliar;
  $("time-range").textContent = `${formatTime(start)} to ${formatTime(end)} · ${formatDuration(end - start)}`;
  $("selection-method").textContent = state.command === "label" ? SELECTION_NAMES[editor.offer?.method] : "";
  const hasEmptyTime = editor.track?.background && editor.editableSegments.some(({ label }) => label === null);
  $("accept-text").textContent =
    mode === "scores" ? "Accept the score" : hasEmptyTime ? "Accept, rest is background" : "Accept and go on";
  $("unclear-text").textContent = mode === "scores" ? "Skip" : "Can’t tell";
  drawScore(editor);
  if (editor.track) drawLabels(editor);
  drawModel(editor);
  drawUpcoming(editor);
}

function drawScore({ score, view }) {
  $("score").hidden = !score;
  if (!score) return;
  const { start, end, low, high, checked, difficulty, unfamiliar, score: predicted } = score;
  const interval = low === null ? "" : ` (${formatNumber(low)} to ${formatNumber(high)})`;
  $("score-detail").textContent = [
    start !== null && `${formatTime(start)} to ${formatTime(end)}`,
    predicted === null ? "new, so not scored by the model yet" : `predicted ${formatNumber(predicted)}${interval}`,
    difficulty && `difficulty ${difficulty}`,
    unfamiliar && "unfamiliar",
    checked !== null && "checked",
  ]
    .filter(Boolean)
    .join(" · ");
  // What the rater is typing survives a redraw of the same score.
  const identity = JSON.stringify([view.recording, score]);
  if ($("score-value").dataset.identity === identity) return;
  $("score-value").dataset.identity = identity;
  $("score-value").value = checked ?? (predicted === null ? "" : formatNumber(predicted));
}

export function createLabelChoice({ track, selected }, label, applyLabel) {
  const probability = selected?.probabilities.get(label.name);
  const detail = probability === undefined ? "" : formatPercent(probability);
  const colour = getLabelStyle(track, { label: label.name }).background;
  return { ...label, colour, detail, onSelect: () => applyLabel(label) };
}

function describeSelection({ selected, selectedPoint, view }) {
  if (selectedPoint) return `${selectedPoint.label} at ${formatTime(selectedPoint.time, 2)}`;
  if (!selected) return "The recording has no data here.";
  const { start, end, confidence, isChecked } = selected;
  return [
    `For ${formatTime(start, 2)} to ${formatTime(end, 2)}`,
    (start < view.start - 1e-6 || end > view.end + 1e-6) && "reaches past the span",
    isChecked ? "checked" : confidence != null && `confidence ${formatPercent(Math.min(confidence, 0.99))}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function drawLabels(editor) {
  const { state, track, selected, handlers } = editor;
  const trackTabs = state.tracks.map(({ name }, index) =>
    createTab(
      name,
      name === track.name,
      () => handlers.showTrack(index),
      index < 9 && createElement("kbd", {}, `⇧${index + 1}`),
    ),
  );
  replaceChildren($("tracks"), trackTabs.length > 1 ? trackTabs : []);
  $("selected").textContent = describeSelection(editor);
  const rows = track.labels.map((label) => {
    const runnerUp = label.name === selected?.runnerUp && createElement("kbd", { title: "The runner-up" }, "R");
    return createRow(createLabelChoice(editor, label, handlers.applyLabel), label.name === selected?.label, runnerUp);
  });
  replaceChildren($("labels"), rows);
  $("remove").hidden = !editor.selectedPoint;
  $("similar").hidden = !state.learner || editor.isSpanFixed;
}

function drawModel({ state: { learner, performance, amounts }, view, track, isSpanFixed }) {
  $("model").hidden = !learner || isSpanFixed;
  if ($("model").hidden) return;
  $("model-status").textContent = LEARNER_STATUS_NAMES[learner.status];
  $("suggest").hidden = !(view.modelVersion < learner.modelVersion);
  $("advice").textContent = {
    true: "More labelling still helps.",
    false: "The model has stopped improving. Stop here and train, or look for rare actions.",
    null: "Keep labelling: it is too early to say whether more will help.",
  }[performance.is_improving];
  const amountsByLabel = new Map(amounts[track.name]);
  const createTableRow = (tag, cells) => createElement("tr", {}, ...cells.map((text) => createElement(tag, {}, text)));
  const rows = track.labels.map(({ name, isPoint }) => {
    const { f1, is_improving } =
      performance.labels.find((entry) => entry.track === track.name && entry.label === name) ?? {};
    const amount = amountsByLabel.get(name) ?? 0;
    const trend = { true: "rising", false: "flat" }[is_improving] ?? "–";
    return createTableRow("td", [
      name,
      isPoint ? `${amount}×` : formatDuration(amount),
      f1 == null ? "–" : formatPercent(f1),
      trend,
    ]);
  });
  $("performance").replaceChildren(createTableRow("th", ["Label", "Labelled", "F1", "Trend"]), ...rows);
  $("curve").hidden = performance.curve.length < 2;
  if (!$("curve").hidden) drawLearningCurve(performance.curve);
}

function drawLearningCurve(curve) {
  const [context, width, height] = prepareCanvas($("curve"));
  const [left, top, bottom, totalSeconds] = [38, 6, height - 16, curve.at(-1)[0]];
  const toY = (value) => bottom - value * (bottom - top);
  for (const value of [0, 1]) {
    context.fillStyle = getThemeValue("border");
    context.fillRect(left, toY(value), width, 1);
    Object.assign(context, {
      fillStyle: getThemeValue("muted"),
      textAlign: "right",
      font: "11px system-ui, sans-serif",
    });
    context.fillText(formatPercent(value), left - 4, toY(value) + 4);
  }
  context.fillText(`Accuracy, up to ${formatDuration(totalSeconds)} labelled`, width, height - 2);
  Object.assign(context, { strokeStyle: getThemeValue("accent"), lineWidth: 2, lineJoin: "round" });
  curve.forEach(([seconds, value]) => context.lineTo(left + (seconds / totalSeconds) * (width - left - 1), toY(value)));
  context.stroke();
}

function drawUpcoming({ upcoming, state, handlers }) {
  $("next").hidden = !upcoming.length;
  const rows = upcoming.slice(0, MAX_UPCOMING_SPANS).map((span) => {
    const name = span.recording + (state.tracks.length > 1 ? ` · ${span.track}` : "");
    const flag = state.unfamiliar.includes(span.recording) ? "unfamiliar · " : "";
    const detail = `${flag}at ${formatTime(span.start, 0)}, ${formatDuration(span.end - span.start)}`;
    return createRow({ name, detail, onSelect: () => handlers.navigate(span) });
  });
  replaceChildren($("upcoming"), rows);
}
