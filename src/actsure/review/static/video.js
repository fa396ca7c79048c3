// A video's frames by index, and its sound, loaded from the server as they are needed.

import * as api from "./api.js";

const MAX_CACHE_BYTES = 96 << 20;
const FRAMES_PER_REQUEST = 300;
const LOOKAHEAD_FRAMES = 150;
const LOOKBEHIND_FRAMES = 12; // Loaded on a seek, so that stepping back is immediate.
const MAX_PENDING_FRAMES = 60; // A stream that is further behind is replaced.
const AUDIBLE_SPEEDS = [0.25, 4];
const MAX_DRIFT_SECONDS = 0.12;
const MAX_AUDIO_CHUNKS = 6;

export class Video {
  error;
  #frames = new Map();
  #byteCount = 0;
  #stream;
  #audioChunks = new Map();

  /** `query` names the recording, and `description` is the `video` of the media endpoint. */
  constructor(query, description) {
    Object.assign(this, description, { query });
  }

  getFrameIndex(time) {
    return Math.min(this.length - 1, Math.max(0, Math.floor((time - this.offset) * this.rate + 1e-4)));
  }

  get isLoading() {
    return Boolean(this.#stream);
  }

  /** Returns the JPEG of frame `index` if it is loaded, and loads every `stride`th frame up to `stop`. */
  getFrame(index, stride = 1, stop = this.length) {
    const first = index - (index % stride);
    const last = Math.min(Math.max(stop, first + 1), this.length, first + LOOKAHEAD_FRAMES * stride);
    let missingIndex = first;
    while (missingIndex < last && this.#frames.has(missingIndex)) missingIndex += stride;
    const stream = this.#stream;
    const distance = stream && (missingIndex - stream.next) / stream.stride;
    const isPending =
      Number.isInteger(distance) && distance >= 0 && distance < MAX_PENDING_FRAMES && missingIndex < stream.stop;
    if (missingIndex < last && !this.error && (!stream || (missingIndex === first && !isPending))) {
      const lookbehind = missingIndex === first && stride === 1 ? LOOKBEHIND_FRAMES : 0;
      const start = Math.max(0, missingIndex - lookbehind);
      const end = Math.min(Math.max(stop, last), start + FRAMES_PER_REQUEST * stride);
      this.#loadFrames(start, end, stride);
    }
    return this.#frames.get(first);
  }

  async #loadFrames(first, stop, stride) {
    this.#stream?.controller.abort();
    const stream = (this.#stream = { next: first, stop, stride, controller: new AbortController() });
    const query = { ...this.query, first, count: Math.ceil((stop - first) / stride), stride };
    try {
      for await (const [index, image] of api.streamFrames(query, stream.controller.signal)) {
        stream.next = index + stride;
        this.#storeFrame(index, image);
      }
    } catch (error) {
      if (!stream.controller.signal.aborted) this.error = error.message;
    }
    if (this.#stream === stream) this.#stream = null;
  }

  #storeFrame(index, image) {
    this.#byteCount += image.size - (this.#frames.get(index)?.size ?? 0);
    this.#frames.delete(index);
    this.#frames.set(index, image);
    for (const [oldIndex, oldImage] of this.#frames) {
      if (this.#byteCount < MAX_CACHE_BYTES) break;
      this.#byteCount -= oldImage.size;
      this.#frames.delete(oldIndex);
    }
  }

  #getAudio(chunkIndex) {
    if (!this.#audioChunks.has(chunkIndex)) {
      const audio = new Audio();
      this.#audioChunks.set(chunkIndex, audio);
      api.getBlob("audio", { ...this.query, chunk_index: chunkIndex }).then(
        (blob) => (audio.src = URL.createObjectURL(blob)),
        () => {}, // The frames report a lost file or server.
      );
      if (this.#audioChunks.size > MAX_AUDIO_CHUNKS) this.#releaseAudio(this.#audioChunks.keys().next().value);
    }
    return this.#audioChunks.get(chunkIndex);
  }

  #releaseAudio(chunkIndex) {
    this.#audioChunks.get(chunkIndex).pause();
    URL.revokeObjectURL(this.#audioChunks.get(chunkIndex).src);
    this.#audioChunks.delete(chunkIndex);
  }

  /** Makes the sound follow the playhead. A `speed` of 0 stops it. */
  synchroniseSound(time, speed) {
    const position = ((time - this.offset) * this.timeScale) / this.audioChunkSeconds;
    const rate = speed * this.timeScale;
    const isAudible = this.audioChunkSeconds && position >= 0 && rate >= AUDIBLE_SPEEDS[0] && rate <= AUDIBLE_SPEEDS[1];
    const audio = isAudible && this.#getAudio(Math.floor(position));
    for (const other of this.#audioChunks.values()) if (other !== audio) other.pause();
    if (!audio || audio.readyState < audio.HAVE_CURRENT_DATA) return;
    if (Math.ceil(position) * this.audioChunkSeconds < (this.length / this.rate) * this.timeScale) {
      this.#getAudio(Math.ceil(position));
    }
    const chunkTime = (position % 1) * this.audioChunkSeconds;
    if (audio.playbackRate !== rate) audio.playbackRate = rate;
    if (Math.abs(audio.currentTime - chunkTime) > MAX_DRIFT_SECONDS * Math.max(1, rate)) audio.currentTime = chunkTime;
    // Browsers refuse sound until the first click or key press.
    if (audio.paused) audio.play().catch(() => {});
  }

  close() {
    this.#stream?.controller.abort();
    [...this.#audioChunks.keys()].forEach((chunkIndex) => this.#releaseAudio(chunkIndex));
  }
}
