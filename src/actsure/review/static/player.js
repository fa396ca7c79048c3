// Plays a span in a loop: its video, poses or signals. A paused player shows the exact frame of its clock.

import * as api from "./api.js";
import { $, clamp, formatTime, getGridEnd, prepareCanvas, TIME_EPSILON } from "./helpers.js";
import { drawPose } from "./pose.js";
import { drawSignal } from "./signal.js";
import { Video } from "./video.js";

const LOOP_PAUSE_SECONDS = 0.4; // Makes the restart of the loop visible.
const CHUNK_FRAMES = 600; // Few enough for the server to send every one.
const MAX_FRAMES_PER_SECOND = 61;
const MAX_CACHED_DOCUMENTS = 16;
const MAX_CACHED_VIDEOS = 3;

/** Returns `cache.get(key)`, which `create` makes if it is absent. The least recently used entry is evicted. */
function getCached(cache, key, maxSize, create) {
  const value = cache.get(key) ?? create();
  cache.delete(key);
  cache.set(key, value);
  if (cache.size > maxSize) {
    const [oldKey, oldValue] = cache.entries().next().value;
    cache.delete(oldKey);
    oldValue.close?.();
  }
  return value;
}

export class Player {
  time = 0;
  playing = true;
  speed = 1;
  isMuted = false;
  isFitted = false;
  /** False while a label's key is held, so that the marked range ends with the span. */
  isLooping = true;
  #view;
  #query;
  #nextSpan;
  #media;
  #video;
  #documents = new Map();
  #videos = new Map();
  #drawnState = [];
  #drawnFrame;
  #isDecoding = false;
  #pausedSeconds = 0;

  /** `onDraw` is called when the displayed time changes, with whether the recording is on screen. */
  constructor(onDraw) {
    this.onDraw = onDraw;
    let previousTimestamp = 0;
    const onAnimationFrame = (now) => {
      requestAnimationFrame(onAnimationFrame);
      if (this.#view) this.#advance(Math.min(0.25, (now - previousTimestamp) / 1000));
      previousTimestamp = now;
    };
    requestAnimationFrame(onAnimationFrame);
    // A hidden tab gets no animation frames, which would stop the sound.
    document.addEventListener("visibilitychange", () => this.#video?.synchroniseSound(0, 0));
  }

  /** Plays `view`, or stops if there is none. The video of `nextSpan` is loaded in idle time. */
  showSpan(view, nextSpan, fromStart) {
    if (fromStart || !view) {
      this.#video?.synchroniseSound(0, 0);
      [this.#media, this.#video] = [];
      Object.assign(this, { time: view?.start, playing: true });
    }
    [this.#view, this.#nextSpan, this.#drawnState] = [view, nextSpan, []];
    this.#query = view && { recording: view.recording, mode: api.viewer.mode === "audit" ? "audit" : "suggested" };
  }

  /** The start of the frame on screen. */
  get frameTime() {
    const { start, rate } = this.#view.grid;
    return start + Math.floor((this.time - start) * rate + 1e-4) / rate;
  }

  seek(time) {
    const { grid } = this.#view;
    this.time = clamp(time, grid.start, getGridEnd(grid) - 1 / grid.rate);
    this.time = this.frameTime;
    this.playing = false;
  }

  togglePlayback() {
    if (this.playing) this.seek(this.time);
    else this.playing = true;
  }

  /** Returns the media document of a time range, or undefined until it is loaded. */
  #getDocument(query, start, end) {
    return getCached(this.#documents, JSON.stringify([query, start, end]), MAX_CACHED_DOCUMENTS, () => {
      const entry = {};
      api.getJson("media", { ...query, start, end }).then(
        (media) => (entry.media = media),
        (error) => (entry.media = { missing: error.message }),
      );
      return entry;
    }).media;
  }

  #getVideo(query, media) {
    return (
      media?.video &&
      getCached(this.#videos, JSON.stringify(query), MAX_CACHED_VIDEOS, () => new Video(query, media.video))
    );
  }

  /** Returns a document that has the very frame of the clock. That of a wide window skips frames. */
  #getExactDocument() {
    const { start, rate } = this.#view.grid;
    const { pose, signal } = this.#media;
    const times = (pose ?? signal)?.time;
    if (!times) return this.#media;
    const hasEveryFrame = pose ? times.length < 2 || (times[1] - times[0]) * rate < 1.5 : signal.isExact;
    const isInside = this.frameTime > times[0] - TIME_EPSILON && this.frameTime < times.at(-1) + TIME_EPSILON;
    if (isInside && (hasEveryFrame || (this.playing && (signal || this.speed * rate > CHUNK_FRAMES))))
      return this.#media;
    const getChunk = (index) =>
      this.#getDocument(
        this.#query,
        start + (index * CHUNK_FRAMES) / rate,
        start + ((index + 1) * CHUNK_FRAMES) / rate,
      );
    const index = Math.floor(((this.frameTime - start) * rate + 0.5) / CHUNK_FRAMES);
    if (this.playing && pose) getChunk(index + 1);
    return getChunk(index);
  }

  #getVideoFrame(time) {
    const video = this.#video;
    const skippedFrames = this.playing ? (this.speed * video.rate) / MAX_FRAMES_PER_SECOND : 1;
    const stride = 2 ** Math.max(0, Math.ceil(Math.log2(skippedFrames)));
    const stop = video.getFrameIndex(Math.max(this.#view.end, this.#view.window[1])) + 1;
    return video.getFrame(video.getFrameIndex(time), stride, stop);
  }

  #advance(seconds) {
    const { start, end, window } = this.#view;
    this.#media = this.#getDocument(this.#query, ...window) ?? this.#media;
    const video = (this.#video = this.#getVideo(this.#query, this.#media));
    const isReady = this.#media && (!video || video.error || this.#getVideoFrame(this.time));
    const time = this.time + seconds * this.speed;
    const isMoving = this.playing && isReady && time < end;
    if (isMoving) this.time = time;
    else if (this.playing && time >= end) {
      if (this.time < end) this.time = end - 2e-4 / this.#view.grid.rate;
      if (this.isLooping && (this.#pausedSeconds += seconds) > LOOP_PAUSE_SECONDS) {
        [this.time, this.#pausedSeconds] = [start, 0];
      }
    }
    video?.synchroniseSound(this.time, isMoving && !this.isMuted ? this.speed : 0);
    if (isReady && video && !video.isLoading && this.#nextSpan) this.#prefetchSpan(this.#nextSpan);
    this.#draw();
  }

  #prefetchSpan({ recording, start, end }) {
    const query = { ...this.#query, recording };
    const video = this.#getVideo(query, this.#getDocument(query, start, end));
    video?.getFrame(video.getFrameIndex(start), 1, video.getFrameIndex(end) + 1);
  }

  #draw() {
    const [media, video, view, time] = [this.#media ?? {}, this.#video, this.#view, this.frameTime];
    const exact = this.#media && this.#getExactDocument();
    const frame = video && !video.error && this.#getVideoFrame(time);
    const size = [$("preview").clientWidth, $("preview").clientHeight, view.window].join();
    const state = [time, size, this.#media, exact, frame, video?.error, this.playing, this.isMuted, this.isFitted];
    if (this.#isDecoding || state.every((value, index) => value === this.#drawnState[index])) return;
    const isNewSpan = !this.#drawnState.length;
    this.#drawnState = state;
    $("play").ariaLabel = this.playing ? "Pause" : "Play";
    $("clock").textContent = formatTime(time, view.grid.rate > 100 ? 3 : 2);
    const missing = media.missing ?? video?.error;
    const parts = {
      ...media,
      video: video && !video.error,
      missing,
      sound: video?.audioChunkSeconds,
      fit: media.signal?.lines,
    };
    // The layout stays as it is while the next span loads.
    for (const id of this.#media ? ["video", "pose", "signal", "missing", "sound", "fit"] : [])
      $(id).hidden = !parts[id];
    [$("sound").ariaPressed, $("fit").ariaPressed] = [String(!this.isMuted), String(this.isFitted)];
    $("missing").textContent = missing;
    if (exact?.pose) drawPose($("pose"), exact.pose, media.pose.box, time);
    else prepareCanvas($("pose"));
    const display = { window: view.window, span: view, time, isFitted: this.isFitted };
    if (media.signal) drawSignal($("signal"), media.signal, exact?.signal, display);
    else prepareCanvas($("signal"));
    // While a frame loads, the previous one must not pass for it.
    $("video").style.opacity = frame ? 1 : 0.3;
    if (frame && (isNewSpan || frame !== this.#drawnFrame?.[0] || size !== this.#drawnFrame[1])) {
      this.#drawnFrame = [frame, size];
      this.#drawVideoFrame(frame);
    }
    this.onDraw(time, Boolean(exact && (frame || !parts.video)));
  }

  async #drawVideoFrame(blob) {
    this.#isDecoding = true;
    const image = await createImageBitmap(blob).finally(() => (this.#isDecoding = false));
    const [context, width, height] = prepareCanvas($("video"));
    const scale = Math.min(width / image.width, height / image.height);
    const [scaledWidth, scaledHeight] = [image.width * scale, image.height * scale];
    context.drawImage(image, (width - scaledWidth) / 2, (height - scaledHeight) / 2, scaledWidth, scaledHeight);
    image.close();
  }
}
