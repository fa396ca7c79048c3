// Mouse and touch input on the timeline. A press without movement always selects what is under it.

import { moveBoundary, movePoint } from "./edits.js";
import { $, clamp, createElement, minBy, snapTime } from "./helpers.js";
import { listBoundaries } from "./segments.js";
import { drawRange, getPosition } from "./timeline.js";

const DRAG_THRESHOLD_PIXELS = { mouse: 4, touch: 8 };
const HIT_RADIUS_PIXELS = { mouse: 7, touch: 16 };
const ZOOM_PER_WHEEL_PIXEL = 0.002;

/** Binds the gestures, and returns a function that says whether one is in progress. */
export function bindGestures(editor, showTrack) {
  const pointers = new Map();
  let gesture = null;
  const getDevice = (event) => (event.pointerType === "mouse" ? "mouse" : "touch");
  const getSecondsPerPixel = () => (editor.view.window[1] - editor.view.window[0]) / $("overlay").clientWidth;

  function getTime(x) {
    const { left, width } = $("overlay").getBoundingClientRect();
    return editor.view.window[0] + clamp(x - left, 0, width - 0.01) * getSecondsPerPixel();
  }

  function findNearby(items, event) {
    const getDistance = ({ time }) => Math.abs(time - getTime(event.clientX)) / getSecondsPerPixel();
    return minBy(
      items.filter((item) => getDistance(item) <= HIT_RADIUS_PIXELS[getDevice(event)]),
      getDistance,
    );
  }

  const findBoundary = (event) => findNearby(listBoundaries(editor.view, editor.segments), event);

  function seekTo(event) {
    editor.player.seek(getTime(event.clientX));
  }

  /** Returns a drag that shows a marker, and calls `onDrop` with the time at which it ends. */
  function createMarkerDrag(lane, onDrop) {
    const marker = createElement("div", { className: "handle dragging" });
    return {
      move(event) {
        lane.lastChild.append(marker);
        marker.style.left = getPosition(editor.view, getTime(event.clientX));
        editor.player.seek(snapTime(editor.view.grid, getTime(event.clientX)));
      },
      end(event) {
        const time = getTime(event.clientX);
        editor.runAction(() => onDrop(time));
      },
    };
  }

  function createRangeDrag(startEvent) {
    const { view } = editor;
    const snapTargets = [{ time: view.start }, { time: view.end }, ...listBoundaries(view, editor.segments)];
    const getEdge = (event) => findNearby(snapTargets, event)?.time ?? snapTime(view.grid, getTime(event.clientX));
    const anchor = getEdge(startEvent);
    const getRange = (event) => ({
      start: Math.min(anchor, getEdge(event)),
      end: Math.max(anchor, getEdge(event)),
      isMarked: true,
    });
    return {
      move(event) {
        drawRange(view, getRange(event));
        seekTo(event);
      },
      end(event) {
        const range = getRange(event);
        editor.runAction(() => editor.selectTarget(range.start < range.end ? range : { time: range.start }));
      },
    };
  }

  function createGesture(event) {
    const [lane, time] = [event.target.closest(".lane"), getTime(event.clientX)];
    const createSelectHandler = (target) => () =>
      editor.runAction(() => (editor.player.seek(target.point?.time ?? time), editor.selectTarget(target)));
    if (lane?.dataset.trackIndex)
      return { click: () => editor.runAction(() => showTrack(Number(lane.dataset.trackIndex))) };
    const point = lane?.matches(".points") && findNearby(editor.points, event);
    if (point) {
      const drag = createMarkerDrag(lane, (to) => movePoint(editor, point, to));
      return { click: createSelectHandler({ point }), ...drag };
    }
    if (!lane?.matches(".main"))
      return { click: lane?.matches(".scores") ? createSelectHandler({ time }) : seekTo, move: seekTo };
    const boundary = findBoundary(event);
    const drag = boundary ? createMarkerDrag(lane, (to) => moveBoundary(editor, boundary, to)) : createRangeDrag(event);
    return { click: createSelectHandler({ time }), ...drag };
  }

  function createPinch() {
    const getPositions = () => [...pointers.values()].toSorted((a, b) => a - b);
    const [firstTime, secondTime] = getPositions().map(getTime);
    return {
      isDragging: true,
      move() {
        const [first, second] = getPositions();
        if (!(second - first > 1)) return;
        const { left, width } = $("overlay").getBoundingClientRect();
        const secondsPerPixel = (secondTime - firstTime) / (second - first);
        editor.setWindow(firstTime - (first - left) * secondsPerPixel, width * secondsPerPixel);
      },
    };
  }

  for (const element of [$("timeline"), $("signal")]) {
    element.onpointerdown = (event) => {
      if (event.button) return;
      pointers.set(event.pointerId, event.clientX);
      gesture = pointers.size > 1 ? createPinch() : { ...createGesture(event), startX: event.clientX };
      element.setPointerCapture(event.pointerId);
    };
    element.onpointermove = (event) => {
      if (!pointers.has(event.pointerId)) {
        element.style.cursor = event.target.closest(".lane.main") && findBoundary(event) ? "col-resize" : "";
        return;
      }
      pointers.set(event.pointerId, event.clientX);
      if (gesture)
        gesture.isDragging ||= Math.abs(event.clientX - gesture.startX) > DRAG_THRESHOLD_PIXELS[getDevice(event)];
      if (gesture?.isDragging) gesture.move?.(event);
    };
    element.onpointerup = element.onpointercancel = (event) => {
      if (!pointers.delete(event.pointerId) || !gesture) return;
      if (event.type === "pointercancel") editor.draw();
      else if (gesture.isDragging) gesture.end?.(event);
      else gesture.click(event);
      gesture = null;
    };
    // Otherwise Chromium takes a quick drag for a fling, and discards the next tap as the end of it.
    element.addEventListener("touchmove", (event) => gesture?.isDragging && event.preventDefault(), { passive: false });
    const onWheel = (event) => {
      event.preventDefault();
      const [start, end] = editor.view.window;
      const panPixels = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
      if (Math.abs(panPixels) >= Math.abs(event.deltaY))
        editor.setWindow(start + panPixels * getSecondsPerPixel(), end - start);
      else editor.zoomWindow(Math.exp(event.deltaY * ZOOM_PER_WHEEL_PIXEL), getTime(event.clientX));
    };
    element.addEventListener("wheel", onWheel, { passive: false });
  }
  return () => gesture !== null;
}
