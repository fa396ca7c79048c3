// The entry point: the actions, and their keyboard and pointer bindings.

import * as api from "./api.js";
import { askForSetup, changeRater, chooseLabel, manageDefinitions } from "./definitions.js";
import { Editor } from "./editor.js";
import * as edits from "./edits.js";
import { bindGestures } from "./gestures.js";
import { $, clamp, isSameTime } from "./helpers.js";
import * as navigation from "./navigation.js";
import { drawHeader } from "./panels.js";
import { drawRange } from "./timeline.js";

const POLL_INTERVAL_MS = 1000;
const SPEEDS = [0.0625, 0.125, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 8, 16, 32, 64];
const MIN_HOLD_MS = 400;
const ZOOM_FACTOR = 2;

const editor = new Editor({
  applyLabel: (label) => applyLabel(label),
  navigate: (span) => editor.runAction(() => editor.showSpan(span), true),
  showTrack: (index) => editor.runAction(() => navigation.showTrack(editor, index)),
  changeMode: (mode) => editor.runAction(() => navigation.changeMode(editor, mode), true),
  onTime: (time) => heldKey && time > heldKey.start && drawRange(editor.view, { start: heldKey.start, end: time }),
});
const { player } = editor;
const isGestureActive = bindGestures(editor, (index) => navigation.showTrack(editor, index));
const getFrameDuration = () => 1 / editor.view.grid.rate;
/** A label's key that went down during playback, and the first key of a two-key sequence. */
let heldKey = null;
let keyPrefix = "";

function applyLabel({ name, isPoint }) {
  const [time, wasPlaying] = [player.frameTime, player.playing];
  editor.runAction(() =>
    isPoint ? edits.addPoint(editor, name, wasPlaying ? time : player.frameTime) : edits.setLabel(editor, name),
  );
}

/** Ends the hold of a label's key. A short press labels the selection, and a long one what played meanwhile. */
function releaseHeldKey(timestamp) {
  if (!heldKey) return;
  const { label, start, pressedAt, spanSequence } = heldKey;
  [heldKey, player.isLooping] = [null, true];
  if (spanSequence !== editor.spanSequence) return;
  if (timestamp - pressedAt < MIN_HOLD_MS) return applyLabel(label);
  const range = { start, end: Math.max(start, player.frameTime) + getFrameDuration() };
  editor.runAction(() => edits.setLabel(editor, label.name, range));
}

function pressLabelKey(key, event) {
  const findLabel = () => editor.view && editor.track?.labels.find((label) => label.key === key);
  const label = findLabel();
  if (!label || label.isPoint || !player.playing) return label && applyLabel(label);
  heldKey = {
    label,
    start: player.frameTime,
    code: event.code,
    pressedAt: event.timeStamp,
    spanSequence: editor.spanSequence,
  };
  player.isLooping = false;
}

/** Selects the segment or point event `offset` positions from the selected one, in order of time. */
function moveSelection(offset) {
  const { editableSegments, points, view, selected, selectedPoint } = editor;
  const getStart = (item) => item.time ?? Math.max(item.start, view.start);
  const items = [...editableSegments, ...points.filter(({ time }) => time >= view.start && time < view.end)];
  items.sort((a, b) => getStart(a) - getStart(b));
  const current = selectedPoint ?? selected;
  if (!current) return;
  const index = items.includes(current)
    ? items.indexOf(current)
    : items.findLastIndex((item) => getStart(item) <= getStart(current));
  const item = items.at((index + offset) % items.length);
  player.time = getStart(item);
  editor.selectTarget(item.time === undefined ? { time: getStart(item) } : { point: item });
}

/** Sets the start or end of the marked range to `time`. The other edge is that of the span until it is set. */
function markEdge(edge, time) {
  const { view, target } = editor;
  const range = { start: view.start, end: view.end, ...(target?.isMarked && target), [edge]: time, isMarked: true };
  if (range.start >= range.end) Object.assign(range, edge === "start" ? { end: view.end } : { start: view.start });
  if (range.start < range.end && !isSameTime(range.start, range.end)) editor.selectTarget(range);
}

function setSpeed(speed) {
  if (speed > 0) player.speed = clamp(speed, Number($("speed").min), Number($("speed").max));
  $("speed").value = Number(player.speed.toPrecision(3));
}

function shiftEdge(frameCount) {
  const time = player.playing ? (editor.selected?.start ?? player.time) : player.frameTime;
  return edits.moveNearestEdge(editor, time, (from) => from + frameCount * getFrameDuration());
}

/** Wraps an action that answers the span, which a double click or a repeated key must not do unseen. */
function requireViewing(action) {
  return ({ timestamp }) =>
    editor.wasViewedAt(timestamp) ? action() : editor.showStatus("This is a new span. Look at it, then answer.");
}

// Each action receives the playhead's time and the timestamp of its input.
const SPAN_ACTIONS = {
  accept: requireViewing(() =>
    editor.mode === "scores" ? edits.saveScore(editor, $("score-value").value) : edits.acceptSpan(editor),
  ),
  unclear: requireViewing(() => edits.skipSpan(editor)),
  saveScore: requireViewing(() => edits.saveScore(editor, $("score-value").value)),
  score: () => $("score-value").select(),
  play: () => player.togglePlayback(),
  back: () => player.seek(player.frameTime - getFrameDuration()),
  forward: () => player.seek(player.frameTime + getFrameDuration()),
  slower: () => setSpeed(SPEEDS.findLast((speed) => speed < player.speed)),
  faster: () => setSpeed(SPEEDS.find((speed) => speed > player.speed)),
  mute: () => (player.isMuted = !player.isMuted),
  fit: () => (player.isFitted = !player.isFitted),
  zoomIn: ({ time }) => editor.zoomWindow(1 / ZOOM_FACTOR, clamp(time, ...editor.view.window)),
  zoomOut: ({ time }) => editor.zoomWindow(ZOOM_FACTOR, clamp(time, ...editor.view.window)),
  narrow: () => navigation.resizeSpan(editor, 1 / 2),
  widen: () => navigation.resizeSpan(editor, 2),
};
const TRACK_ACTIONS = {
  runnerUp: () => editor.selected?.runnerUp && edits.setLabel(editor, editor.selected.runnerUp),
  choose: () => chooseLabel(editor, applyLabel),
  manage: () => manageDefinitions(editor),
  boundary: ({ time }) => edits.moveNearestEdge(editor, time, () => time),
  earlier: () => shiftEdge(-1),
  later: () => shiftEdge(1),
  split: ({ time }) => edits.splitSegment(editor, time),
  join: ({ time }) => edits.joinSegments(editor, player.playing ? (editor.selected?.start ?? time) : time),
  remove: () => edits.removeSelection(editor),
  markStart: ({ time }) => markEdge("start", time),
  markEnd: ({ time }) => markEdge("end", time + getFrameDuration()),
  deselect: ({ time }) => editor.selected?.isRange && editor.selectTarget({ time }),
  up: () => moveSelection(-1),
  down: () => moveSelection(1),
  track: () => navigation.showTrack(editor, (editor.trackIndex + 1) % editor.state.tracks.length),
  similar: () => navigation.chooseSimilarSpan(editor),
  suggest: () => editor.refreshSpan(null),
};
const GLOBAL_ACTIONS = {
  undo: () => edits.undoLastEdit(editor),
  recordings: () => navigation.chooseRecording(editor),
  proceed: () => (editor.isSpanFixed ? navigation.changeMode(editor, "suggested") : navigation.chooseRecording(editor)),
  previous: () => history.state?.hasPrevious && history.back(),
  rater: () => changeRater(editor),
  help: () => $("help").showModal(),
};
const KEY_BINDINGS = new Map(
  Object.entries({
    enter: "accept",
    a: "accept",
    x: "unclear",
    u: "undo",
    r: "runnerUp",
    l: "choose",
    e: "score",
    b: "boundary",
    s: "split",
    j: "join",
    i: "markStart",
    o: "markEnd",
    escape: "deselect",
    delete: "remove",
    backspace: "remove",
    n: "narrow",
    w: "widen",
    z: "zoomIn",
    v: "zoomOut",
    p: "previous",
    t: "track",
    g: "recordings",
    f: "similar",
    "?": "help",
    " ": "play",
    "-": "slower",
    "+": "faster",
    "=": "faster",
    m: "mute",
    arrowleft: "back",
    arrowright: "forward",
    arrowup: "up",
    arrowdown: "down",
  }),
);
const SHIFT_KEY_BINDINGS = { ArrowLeft: "earlier", ArrowRight: "later" };
const REPEATABLE_ACTIONS = ["back", "forward"];
const SINGLE_CLICK_ACTIONS = ["accept", "unclear", "undo", "proceed"];

function dispatchAction(name, { timeStamp: timestamp }) {
  // During playback, the time is that of the input. Otherwise it follows the steps that are queued before it.
  const playingTime = editor.view && player.playing ? player.frameTime : null;
  const action = SPAN_ACTIONS[name] ?? TRACK_ACTIONS[name] ?? GLOBAL_ACTIONS[name];
  const runHandler = () =>
    !(name in TRACK_ACTIONS && !editor.track) &&
    action({ timestamp, time: playingTime ?? (editor.view && player.frameTime) });
  editor.runAction(runHandler, name in GLOBAL_ACTIONS);
}

/** Returns the function that handles a key, or a false value if the browser should. */
function findKeyHandler(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey)
    return key === "z" && !event.shiftKey && (() => dispatchAction("undo", event));
  if (/^\d$/.test(key) || (event.shiftKey && /^[a-z]$/.test(key))) {
    return () => pressLabelKey(keyPrefix + key.toUpperCase(), event);
  }
  const name = (event.shiftKey && SHIFT_KEY_BINDINGS[event.key]) || KEY_BINDINGS.get(key);
  if (name)
    return Object.assign(() => dispatchAction(name, event), { isRepeatable: REPEATABLE_ACTIONS.includes(name) });
  return /^Digit[1-9]$/.test(event.code) && (() => editor.handlers.showTrack(event.code.at(-1) - 1));
}

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.key === "Shift" || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input")) return event.key === "Escape" ? event.target.blur() : undefined;
  if (event.target.matches("button, a") && ["Enter", " "].includes(event.key))
    return event.repeat ? event.preventDefault() : undefined;
  const handler = findKeyHandler(event);
  if (handler) event.preventDefault();
  if (event.repeat && !handler?.isRepeatable) return;
  releaseHeldKey(event.timeStamp);
  if (handler) handler();
  keyPrefix = [",", "."].includes(event.key) ? event.key : "";
});
addEventListener("keyup", (event) => event.code === heldKey?.code && releaseHeldKey(event.timeStamp));
addEventListener("blur", (event) => releaseHeldKey(event.timeStamp));

addEventListener("click", (event) => {
  const control = event.target.closest("button, a");
  // Remove the focus after a click, so that Enter and Space still accept and play.
  if (event.detail && !control?.closest("dialog")) control?.blur();
  const name = control?.dataset.action;
  if (name && !(event.detail > 1 && SINGLE_CLICK_ACTIONS.includes(name))) dispatchAction(name, event);
  if (event.target.matches("#picker, #help")) event.target.close();
});
$("overview").onclick = (event) =>
  editor.runAction(() => navigation.showFraction(editor, event.offsetX / $("overview").clientWidth));
$("speed").onchange = () => setSpeed($("speed").valueAsNumber);
$("speed").onkeyup = (event) => event.key === "Enter" && $("speed").blur();
$("score").onsubmit = (event) => {
  event.preventDefault();
  $("score-value").blur();
  dispatchAction("saveScore", event);
};
$("score-value").oninput = () => (editor.isEdited = true);
addEventListener("popstate", () => editor.runAction(() => editor.restoreFromUrl(), true));
addEventListener("resize", () => editor.view && editor.draw());
matchMedia("(prefers-color-scheme: dark)").onchange = () => editor.view && editor.draw();

function schedulePoll() {
  const pollChanges = () => !document.hidden && !isGestureActive() && !heldKey && editor.loadChanges();
  setTimeout(() => {
    editor.enqueueTask(pollChanges);
    editor.enqueueTask(schedulePoll);
  }, POLL_INTERVAL_MS);
}

async function startPage() {
  const { rater, userName, modes } = await api.getJson("session");
  await editor.setMode(modes[0]);
  const { command, raters } = editor.state;
  const namedRater = sessionStorage.rater ?? rater;
  api.viewer.rater = namedRater ?? (command === "label" ? raters.at(-1) : null) ?? userName ?? "";
  await editor.setMode(modes[0]);
  drawHeader(editor);
  if (command === "label") await askForSetup(editor, !namedRater);
  await editor.restoreFromUrl();
  schedulePoll();
}

editor.enqueueTask(startPage);
