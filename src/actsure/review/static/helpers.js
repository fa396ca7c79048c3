// DOM, canvas and formatting helpers. User-supplied text enters the page only as text nodes.

export const $ = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const { style, ...otherProperties } = properties;
  const node = Object.assign(document.createElement(tag), otherProperties);
  Object.assign(node.style, style);
  node.append(...children.filter(Boolean));
  return node;
}

/** Replaces the children of `parent`, and keeps the keyboard focus on the child at the same index. */
export function replaceChildren(parent, children) {
  const focusedIndex = [...parent.children].indexOf(document.activeElement);
  parent.replaceChildren(...children.filter(Boolean));
  parent.children[focusedIndex]?.focus({ preventScroll: true });
}

export const TIME_EPSILON = 1e-6;
export const isSameTime = (first, second) => Math.abs(first - second) < TIME_EPSILON;
export const getGridEnd = ({ start, length, rate }) => start + length / rate;

/** Returns the frame edge of `grid` that is nearest to `time`. */
export const snapTime = ({ start, rate, length }, time) =>
  start + clamp(Math.round((time - start) * rate), 0, length) / rate;

/** Rounds down, so that 100% means that nothing is left. */
export const formatProgress = (fraction) => `${Math.floor(100 * fraction + 1e-6)}%`;
export const formatNumber = (value, digits = 3) =>
  String(Number(value.toPrecision(Math.max(digits, Math.trunc(Math.abs(value)).toFixed().length)))).replace("-", "−");
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const minBy = (items, getKey) =>
  items.reduce((best, item) => (getKey(item) < getKey(best) ? item : best), items[0]);

export function formatTime(seconds, digits = 1) {
  const rounded = Number(Math.abs(seconds).toFixed(digits));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const secondsText = (rounded % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  const prefix = hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes;
  return `${seconds < 0 ? "−" : ""}${prefix}:${secondsText}`;
}

export function formatDuration(seconds) {
  const rounded = Math.round(seconds);
  if (rounded < 60) return `${Number(seconds.toFixed(seconds < 1 ? 2 : 1))} s`;
  if (rounded < 3600) return `${Math.floor(rounded / 60)} min${rounded % 60 ? ` ${rounded % 60} s` : ""}`;
  return `${Math.floor(rounded / 3600)} h ${Math.floor(rounded / 60) % 60} min`;
}

/** Returns the index of the last of the sorted `times` that is at most `time`, or 0. */
export const findTimeIndex = (times, time) =>
  Math.max(
    0,
    times.findLastIndex((value) => value <= time + 1e-6),
  );

/** Clears a canvas at the screen's resolution, and returns its context and its size in CSS pixels. */
export function prepareCanvas(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const size = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  return [context, width, height];
}

export const getThemeValue = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
export const getSeriesColours = () => getThemeValue("series").split(/,\s*/);
