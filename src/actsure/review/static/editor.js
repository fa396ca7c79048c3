// The editor's state, synchronised with the server and with the URL fragment.

import * as api from "./api.js";
import { $, clamp, getGridEnd, isSameTime, minBy, TIME_EPSILON } from "./helpers.js";
import { drawHeader, drawNotices, drawPanels } from "./panels.js";
import { Player } from "./player.js";
import { describeRange, divideSegments, findSegment, listEditableSegments } from "./segments.js";
import { drawTimeline, getLabelStyle, movePlayhead } from "./timeline.js";

const MIN_VIEWING_MS = 600; // Longer than a double click.
const MIN_WINDOW_FRAMES = 8;
const WINDOW_DEBOUNCE_MS = 80;
const SUGGESTION_UPDATE_MS = 5000;

/** Returns the identifier of this tab, which a reload keeps and a duplicated tab does not share. */
function getTabId() {
  const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
  return (sessionStorage.tab = (isReload && sessionStorage.tab) || crypto.randomUUID());
}

export class Editor {
  /** The latest server responses for the directory and for the displayed span, if there is one. */
  state;
  view;
  /** The span as it was offered, with its selection method. */
  offer;
  /** Times at which the rater has split segments without saving yet. */
  splits = [];
  /** What is selected: `{time}` inside a segment, `{point}`, or a range `{start, end, isMarked}`. */
  target;
  error = "";
  /** Incremented for each displayed span, so that stale key presses can be discarded. */
  spanSequence = 0;
  isEdited = false;
  /** The length in seconds that the rater chose for going through a recording. */
  spanLength;
  tab = getTabId();
  player = new Player((time, isVisible) => this.#showTime(time, isVisible));
  #queue = Promise.resolve();
  #visibleSince = Infinity;
  #isZoomed = false;
  #shownTime;
  #viewingTimer;
  #windowTimer;

  /** `handlers` has the callbacks of the panels. */
  constructor(handlers) {
    this.handlers = handlers;
  }

  get mode() {
    return api.viewer.mode;
  }

  /** Whether the span cannot be resized or left, because another answer is compared with this one. */
  get isSpanFixed() {
    return ["audit", "second_opinion"].includes(this.mode);
  }

  get trackIndex() {
    return this.state.tracks.findIndex(({ name }) => name === this.view.track);
  }

  get track() {
    return this.state.tracks[this.trackIndex];
  }

  get points() {
    return this.view.lanes[this.trackIndex]?.points ?? [];
  }

  /** The scored clip under the selection, or else that which covers most of the span. */
  get score() {
    const { scores, start, end } = this.view;
    const getOverlap = (range, score) =>
      Math.min(range.end, score.end ?? end) - Math.max(range.start, score.start ?? start);
    const findScore = (range) =>
      minBy(
        scores.filter((score) => getOverlap(range, score) > 0),
        (score) => -getOverlap(range, score),
      );
    return (this.mode !== "scores" && this.selected && findScore(this.selected)) || findScore(this.view);
  }

  /** Runs tasks sequentially, in input order. An error stays visible until the next action. */
  enqueueTask(task) {
    this.#queue = this.#queue.then(task).catch(async (error) => {
      this.error = error.message;
      this.showStatus("");
      drawNotices(this);
      if (error instanceof api.EditConflictError) await this.loadChanges().catch(() => {});
    });
  }

  /** Queues an action. Unless `isGlobal`, it is discarded if another span is displayed by then. */
  runAction(action, isGlobal = false) {
    const spanSequence = this.spanSequence;
    this.enqueueTask(async () => {
      if (!this.state || (!isGlobal && (spanSequence !== this.spanSequence || !this.view))) return;
      this.error = "";
      drawNotices(this);
      await action();
    });
  }

  /** Returns whether the span, as it now stands, had been on screen for a while at `timestamp`. */
  wasViewedAt(timestamp) {
    return this.isEdited || timestamp - this.#visibleSince >= MIN_VIEWING_MS;
  }

  /** Dims the buttons that answer the span, until it has been on screen for a while. */
  #setVisibleSince(timestamp) {
    this.#visibleSince = timestamp;
    $("editor").dataset.isViewed = false;
    clearTimeout(this.#viewingTimer);
    if (timestamp < Infinity)
      this.#viewingTimer = setTimeout(() => ($("editor").dataset.isViewed = true), MIN_VIEWING_MS + 10);
  }

  async setMode(mode) {
    api.viewer.mode = mode;
    this.state = await api.getJson("state");
  }

  /** Displays the span in the URL fragment, or else the next one. */
  async restoreFromUrl() {
    const {
      mode = "suggested",
      offer,
      splits,
      ...span
    } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    const { modes } = this.state;
    const isRestorable =
      span.recording && modes.includes(mode) && (mode === "audit" || this.mode !== "audit" || this.view);
    const showFirstSpan = () => this.showNextSpan({}, { replace: true });
    if (!isRestorable) return showFirstSpan();
    if (mode !== this.mode) await this.setMode(mode);
    try {
      const options = { splits: splits ? splits.split(",").map(Number) : [], replace: true };
      await this.showSpan({ ...span, selection: offer ? JSON.parse(offer) : null }, options);
    } catch {
      await showFirstSpan();
    }
  }

  async showNextSpan(request, options) {
    const { span } = await api.postJson("next", { tab: this.tab, ...request });
    await this.showSpan(span, options);
  }

  /** `keepsPosition` retains the playhead, the selected segment and the splits, for a resized span. */
  async showSpan(span, { splits = [], replace = false, keepsPosition = false } = {}) {
    const view = span && (await this.#fetchSpan(span, { model_version: null }));
    Object.assign(this, { view, offer: span?.selection ?? null, spanSequence: this.spanSequence + 1, isEdited: false });
    if (!keepsPosition) Object.assign(this, { splits, target: null });
    this.#isZoomed = false;
    this.#setVisibleSince(Infinity);
    if (!replace) history.pushState({ hasPrevious: true }, "");
    this.draw(!keepsPosition);
    if (view && (this.player.time < view.window[0] || this.player.time >= view.window[1]))
      this.player.time = view.start;
  }

  /** Fetches the displayed span again. Unless `modelVersion` is null, the suggestion stays as it is. */
  async refreshSpan(modelVersion = this.view?.modelVersion) {
    if (!this.view) return this.draw();
    const { window } = this.view;
    const view = await this.#fetchSpan(this.view, {
      window_start: window[0],
      window_end: window[1],
      model_version: modelVersion,
    });
    // The rater may have zoomed further meanwhile.
    this.view = { ...view, window: this.view.window };
    this.draw();
  }

  /** Displays what another tab, a new prediction or the retrained model has changed. */
  async loadChanges() {
    const [previous, state] = [this.state, await api.getJson("state")];
    if (state.version[0] !== previous.version[0]) return location.reload();
    const isChanged = state.version.join() !== (this.view ?? previous).version.join();
    const isStale = this.view?.modelVersion < state.learner?.modelVersion;
    const isUntouched = !this.isEdited && !this.splits.length && !this.target?.isMarked;
    const isRecent = performance.now() - this.#visibleSince < SUGGESTION_UPDATE_MS || !this.view?.hasSuggestion;
    const updatesSuggestion = isStale && isUntouched && isRecent;
    if (!isChanged && !updatesSuggestion && JSON.stringify(state) === JSON.stringify(previous)) return;
    const trackIndex = this.view && this.trackIndex;
    this.state = state;
    if (!isChanged && !updatesSuggestion) return this.#drawChrome();
    if (this.view && state.tracks.length && this.trackIndex < 0)
      this.view.track = (state.tracks[trackIndex] ?? state.tracks[0]).name;
    const describeSpan = () => JSON.stringify([this.view?.lanes, this.view?.scores]);
    const before = describeSpan();
    await this.refreshSpan(updatesSuggestion ? null : undefined);
    if (isChanged) this.showStatus("Another tab has saved or undone a decision.");
    if (describeSpan() === before) return;
    this.isEdited = false;
    this.#setVisibleSince(performance.now());
    if (!isChanged) this.showStatus("The suggestion is from the retrained model.");
  }

  async #fetchSpan({ recording, track, start, end }, options) {
    const view = await api.getJson("span", { recording, track, start, end, ...options });
    // Another page may have added a label meanwhile.
    if (view.version.join() !== this.state.version.join()) this.state = await api.getJson("state");
    return view;
  }

  /** Saves a decision on the displayed span. `fields` are those of the server's `Proposal`. */
  async saveDecision(fields) {
    const { recording, track, start, end, version } = this.view;
    const location = { tab: this.tab, base_version: version, recording, track, displayed_span: [start, end] };
    this.state = await api.postJson("decide", { ...location, ...fields });
    this.isEdited = true;
  }

  /** Shows `length` seconds from `start`, within the recording. The request for details is debounced. */
  setWindow(start, length) {
    const { grid } = this.view;
    const clampedLength = Math.min(Math.max(length, MIN_WINDOW_FRAMES / grid.rate), grid.length / grid.rate);
    const clampedStart = clamp(start, grid.start, getGridEnd(grid) - clampedLength);
    this.view.window = [clampedStart, clampedStart + clampedLength];
    this.#isZoomed = true;
    this.draw();
    clearTimeout(this.#windowTimer);
    this.#windowTimer = setTimeout(() => this.enqueueTask(() => this.refreshSpan()), WINDOW_DEBOUNCE_MS);
  }

  /** Multiplies the window's length by `factor`, keeping the time `anchor` where it is. */
  zoomWindow(factor, anchor) {
    const [start, end] = this.view.window;
    const length = Math.max((end - start) * factor, MIN_WINDOW_FRAMES / this.view.grid.rate);
    this.setWindow(anchor - ((anchor - start) * length) / (end - start), length);
  }

  selectTarget(target) {
    this.target = target;
    this.draw();
  }

  showStatus(text) {
    $("status").textContent = text;
  }

  #resolveTarget() {
    const { view, editableSegments: segments } = this;
    const point = this.target?.point;
    this.selectedPoint =
      point && this.points.find(({ label, time }) => label === point.label && isSameTime(time, point.time));
    if (this.selectedPoint) return null;
    if (this.target?.end !== undefined) {
      const { start, end, isMarked } = this.target;
      const segment =
        !isMarked && segments.find((other) => isSameTime(other.start, start) && isSameTime(other.end, end));
      return segment || describeRange(view, { ...this.target, isRange: true });
    }
    if (this.target?.time === undefined) {
      const segment = minBy(segments, (candidate) => -candidate.priority);
      this.target = segment && { time: (Math.max(segment.start, view.start) + Math.min(segment.end, view.end)) / 2 };
    }
    return this.target && findSegment(segments, this.target.time);
  }

  #drawChrome() {
    drawHeader(this);
    drawNotices(this);
    drawPanels(this);
  }

  draw(fromStart = false) {
    const { view, state, mode } = this;
    [$("editor").hidden, $("finished").hidden] = [!view, Boolean(view)];
    const { recording, track, start, end } = view ?? {};
    const offer = this.offer ? JSON.stringify(this.offer) : "";
    const fragment = `#${new URLSearchParams(view ? { recording, track, start, end, mode, offer, splits: this.splits } : {})}`;
    if (fragment !== location.hash) history.replaceState(history.state, "", fragment);
    if (view) {
      this.segments = divideSegments(view.lanes[this.trackIndex]?.segments ?? [], this.splits);
      this.editableSegments = listEditableSegments(view, this.segments, this.track?.background);
      this.selected = this.#resolveTarget();
    }
    const overlapsView = (other) =>
      other.recording === recording && other.track === track && other.start < end && other.end > start;
    this.upcoming = mode === "suggested" ? (state.upcoming ?? []).filter((other) => !overlapsView(other)) : [];
    this.#drawChrome();
    if (view) drawTimeline(this);
    this.player.showSpan(view, this.upcoming[0], fromStart);
  }

  #showTime(time, isVisible) {
    if (isVisible && this.#visibleSince === Infinity) this.#setVisibleSince(performance.now());
    const [start, end] = this.view.window;
    const isOutside = time < start - 1 / this.view.grid.rate + TIME_EPSILON || time >= end - TIME_EPSILON;
    // A paused playhead may be panned out of view, but the window follows it when it moves.
    if (isOutside && time !== this.#shownTime && (this.#isZoomed || !this.player.playing)) {
      this.setWindow(time - (end - start) * (time < start && !this.player.playing ? 0.8 : 0.1), end - start);
    }
    this.#shownTime = time;
    movePlayhead(this.view, time);
    this.handlers.onTime(time);
    const label = findSegment(this.segments, time)?.label;
    $("current-label").textContent = label;
    if (label) Object.assign($("current-label").style, getLabelStyle(this.track, { label }));
  }
}
