// Draws poses as skeletons.

import { findTimeIndex, getSeriesColours, prepareCanvas, getThemeValue } from "./helpers.js";

const TRACE_FRAMES = 20;
const MIN_LIKELIHOOD = 0.5;

/** `box` is the part of the arena to show: left, top, right and bottom. */
export function drawPose(canvas, pose, box, time) {
  const [context, width, height] = prepareCanvas(canvas);
  const [left, top, right, bottom] = box;
  const scale = Math.min((width - 60) / (right - left || 1), (height - 60) / (bottom - top || 1));
  const toCanvas = ([x, y]) => [
    width / 2 + (x - (left + right) / 2) * scale,
    height / 2 + (y - (top + bottom) / 2) * scale,
  ];
  const drawLine = (points, thickness, opacity) => {
    Object.assign(context, { lineWidth: thickness, globalAlpha: opacity, lineCap: "round" });
    context.beginPath();
    points.forEach((point) => context.lineTo(...toCanvas(point)));
    context.stroke();
  };
  const drawPoint = (point, radius) => {
    context.globalAlpha = point[2] < MIN_LIKELIHOOD ? 0.35 : 1;
    context.beginPath();
    context.arc(...toCanvas(point), radius, 0, 2 * Math.PI);
    context.fill();
  };
  context.fillStyle = getThemeValue("highlight");
  const [topLeft, bottomRight] = [toCanvas(pose.arena), toCanvas(pose.arena.slice(2))];
  context.fillRect(...topLeft, bottomRight[0] - topLeft[0], bottomRight[1] - topLeft[1]);

  const frame = findTimeIndex(pose.time, time);
  const colours = getSeriesColours();
  const isVisible = (point) => point[2] > 0;
  context.fillStyle = getThemeValue("muted");
  pose.scene
    .flatMap((tracklet) => tracklet.points[frame])
    .filter(isVisible)
    .forEach((point) => drawPoint(point, 3));
  pose.animals.forEach(({ name, index, points }, animalIndex) => {
    context.fillStyle = context.strokeStyle = colours[index % colours.length];
    const keypoints = points[frame];
    const recentFrames = points.slice(Math.max(0, frame - TRACE_FRAMES), frame + 1);
    for (const keypointIndex of keypoints.keys()) {
      drawLine(recentFrames.map((framePoints) => framePoints[keypointIndex]).filter(isVisible), 1, 0.18);
    }
    for (const bone of pose.bones.map((endpoints) => endpoints.map((keypointIndex) => keypoints[keypointIndex]))) {
      if (bone.every(isVisible)) drawLine(bone, 4, bone.every((point) => point[2] >= MIN_LIKELIHOOD) ? 0.9 : 0.35);
    }
    for (const [keypointIndex, point] of keypoints.entries()) {
      if (isVisible(point)) drawPoint(point, keypointIndex === pose.front ? 8 : 4.5);
    }
    context.globalAlpha = 1;
    const text = `● ${name || "animal"}${keypoints.some(isVisible) ? "" : " (not seen)"}`;
    context.fillText(text, 12, 22 + 17 * animalIndex);
  });
}
