// The timeline lanes below the preview, and the overview of the entire recording.

import { $, clamp, createElement, formatNumber, formatTime, getThemeValue, prepareCanvas } from "./helpers.js";
import { listBoundaries } from "./segments.js";

const TICK_STEPS = [0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];
const MIN_BLOCK_PIXELS = 0.5;
const MIN_TEXT_PIXELS = 30;
const MIN_HANDLE_SPACING_PIXELS = 14;

const getFraction = ({ window: [start, end] }, time) => clamp((time - start) / (end - start), 0, 1);
export const getPosition = (view, time) => `${100 * getFraction(view, time)}%`;

function getExtentStyle(view, { start, end }) {
  return { left: getPosition(view, start), width: `${100 * (getFraction(view, end) - getFraction(view, start))}%` };
}

export function movePlayhead(view, time) {
  $("playhead").style.left = getPosition(view, time);
}

/** Outlines a selected time range, or hides the outline if `range` is false. */
export function drawRange(view, range) {
  $("range").hidden = !range;
  if (range) Object.assign($("range").style, getExtentStyle(view, range));
}

export function getLabelStyle(track, { label, isMissing }) {
  if (isMissing) return { background: "var(--no-data)", color: "var(--text)" };
  if (label === null) return { background: "var(--surface)", color: "var(--muted)" };
  if (label === track.background) return { background: "var(--background-label)", color: "var(--text)" };
  const definition = track.labels.find(({ name }) => name === label);
  return { background: definition?.colour ?? "var(--muted)", color: definition?.textColour };
}

function createLane(name, className, children, dataset = {}) {
  const title = createElement("span", { title: name }, name);
  const lane = createElement("div", { className: `lane ${className}` }, title, createElement("div", {}, ...children));
  Object.assign(lane.dataset, dataset);
  return lane;
}

export function drawTimeline(editor) {
  const { view, track, trackIndex, selected } = editor;
  const timelineWidth = $("overlay").clientWidth;
  const countPixels = ({ start, end }) => (getFraction(view, end) - getFraction(view, start)) * timelineWidth;
  const isVisible = (time) => time >= view.window[0] && time <= view.window[1];
  const createBlock = (range, className, style, text) =>
    countPixels(range) >= MIN_BLOCK_PIXELS &&
    createElement(
      "div",
      { className: `block ${className}`, style: { ...getExtentStyle(view, range), ...style }, title: text || "" },
      countPixels(range) > MIN_TEXT_PIXELS && text,
    );
  const createSegment = (laneTrack, segment, className = "", showsLabel = true) =>
    createBlock(
      segment,
      className,
      getLabelStyle(laneTrack, segment),
      segment.isMissing ? "No data" : showsLabel && segment.label,
    );
  const createEditableSegment = (segment) => {
    const isSuggested = "modelVersion" in view && segment.label && !segment.isChecked;
    const classNames = [
      "segment",
      segment === selected && "selected",
      segment.followsSplit && "repetition",
      isSuggested && "suggested",
    ];
    const block = createSegment(track, segment, classNames.filter(Boolean).join(" "));
    // The name of a bout that starts before the span is written where it is not dimmed.
    if (block) block.style.textIndent = `${8 + Math.max(0, countPixels({ start: segment.start, end: view.start }))}px`;
    if (block && segment.label === null && countPixels(segment) > 260) block.append("Drag over an action to label it");
    return block;
  };
  const createHandle = ({ time, before, after }) =>
    isVisible(time) &&
    Math.min(countPixels(before), countPixels(after)) > MIN_HANDLE_SPACING_PIXELS &&
    createElement("div", { className: "handle", style: { left: getPosition(view, time) } });
  const createPoint = (point) => {
    const style = { left: getPosition(view, point.time), ...getLabelStyle(track, point) };
    const className = point === editor.selectedPoint ? "point selected" : "point";
    return (
      isVisible(point.time) &&
      createElement("div", { className, style, title: `${point.label} at ${formatTime(point.time, 2)}` })
    );
  };
  const createScore = ({ start, end, checked, score }) => {
    const text = checked === null ? (score === null ? "?" : formatNumber(score)) : `${formatNumber(checked)} ✓`;
    return createBlock({ start: start ?? -Infinity, end: end ?? Infinity }, "", {}, text);
  };
  const uncertainty = view.curves && !view.unfamiliar && createElement("canvas");
  const trackLanes = track && [
    createLane(editor.state.tracks.length > 1 ? track.name : "Labels", "main", [
      ...editor.segments.map((segment) => createSegment(track, segment, "", false)),
      ...editor.editableSegments.map(createEditableSegment),
      ...listBoundaries(view, editor.segments).map(createHandle),
    ]),
    track.labels.some(({ isPoint }) => isPoint) && createLane("Events", "points", editor.points.map(createPoint)),
    createLane(
      "Checked",
      "marks",
      view.decided.map((run) => createBlock(run, run.isUnclear ? "unclear" : "")),
    ),
    view.curves &&
      createLane(
        "Predicted",
        "",
        view.predicted.map((segment) => createSegment(track, segment, "", false)),
      ),
    ...editor.state.tracks.map((other, index) => {
      const blocks =
        index !== trackIndex && view.lanes[index]?.segments.map((segment) => createSegment(other, segment));
      return blocks && createLane(other.name, "", blocks, { trackIndex: index });
    }),
  ];
  const lanes = [
    ...(trackLanes ?? []),
    view.scores.length && createLane("Score", "scores", view.scores.map(createScore)),
    uncertainty && createLane("Uncertainty", "uncertainty", [uncertainty]),
    createLane("", "ruler", createTicks(view, timelineWidth)),
  ];
  $("timeline").dataset.window = view.window;
  $("lanes").replaceChildren(...lanes.filter(Boolean));
  Object.assign($("before").style, getExtentStyle(view, { start: view.window[0], end: view.start }));
  Object.assign($("after").style, getExtentStyle(view, { start: view.end, end: view.window[1] }));
  drawRange(view, selected?.isRange && selected);
  if (uncertainty) {
    const [context, width, height] = prepareCanvas(uncertainty);
    fillCurve(
      context,
      view.curves.time.map((time) => width * getFraction(view, time)),
      view.curves.uncertainty,
      width,
      height,
    );
  }
  if (track) drawOverview(view, track);
}

function createTicks(view, width) {
  const [start, end] = view.window;
  const minStep = ((end - start) * 70) / width;
  const step = TICK_STEPS.find((candidate) => candidate >= minStep) ?? 3600 * Math.ceil(minStep / 3600);
  const digits = Math.max(0, Math.ceil(-Math.log10(step)));
  const ticks = [];
  for (let index = Math.ceil(start / step); index * step < end - minStep * 0.7; index++) {
    const style = { left: getPosition(view, index * step) };
    ticks.push(createElement("span", { className: "tick", style }, formatTime(index * step, digits)));
  }
  return ticks;
}

function fillCurve(context, xPositions, values, width, height) {
  const toY = (value) => height * (1 - value);
  context.fillStyle = `${getThemeValue("uncertainty")}80`;
  context.beginPath();
  context.moveTo(0, height);
  context.lineTo(0, toY(values[0]));
  xPositions.forEach((x, index) => context.lineTo(x, toY(values[index])));
  context.lineTo(width, toY(values.at(-1)));
  context.lineTo(width, height);
  context.fill();
}

function drawOverview({ overview, curves, grid, start, end, unfamiliar }, track) {
  const [context, width, height] = prepareCanvas($("overview"));
  const curveHeight = curves ? height - 16 : 0;
  const xPositions = curves?.overview.map((_, index) => (width * (index + 0.5)) / curves.overview.length);
  if (curves && !unfamiliar) fillCurve(context, xPositions, curves.overview, width, curveHeight);
  const [checkedColour, uncheckedColour, backgroundColour] = ["accent", "border", "background-label"].map(
    getThemeValue,
  );
  const colours = overview.labels.map((label) =>
    label === track.background ? backgroundColour : getLabelStyle(track, { label }).background,
  );
  overview.classes.forEach((classIndex, index) => {
    const [left, right] = [index, index + 1].map((edge) => Math.round((edge * width) / overview.classes.length));
    context.fillStyle = colours[classIndex] ?? "transparent";
    context.fillRect(left, curveHeight, right - left, height - 5 - curveHeight);
    context.fillStyle = overview.checked[index] ? checkedColour : uncheckedColour;
    context.fillRect(left, height - 4, right - left, 4);
  });
  const toX = (time) => ((time - grid.start) * grid.rate * width) / grid.length;
  Object.assign(context, { strokeStyle: getThemeValue("text"), lineWidth: 2 });
  context.strokeRect(toX(start), 1, toX(end) - toX(start), height - 2);
}
