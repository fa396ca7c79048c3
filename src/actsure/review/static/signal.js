// Draws sensor channels on the timeline's time axis: as lines with a scale and values, or as a heat map.

import { clamp, findTimeIndex, formatNumber, getSeriesColours, getThemeValue, prepareCanvas } from "./helpers.js";

const LEGEND_HEIGHT = 20;
const MIN_TICK_SPACING = 26;

/** Returns the unit of a channel, unless its name ends with it. */
const getUnit = ({ names, units }, channel) => !/[)\]]$/.test(names[channel]) && units[channel];

/** Groups the x, y and z axes of one sensor, which share a plot and a scale. */
function groupChannels({ names, units }) {
  const getKey = (index) => `${names[index].replace(/(?<![a-z])[xyz](?![a-z])|[xyz]$/i, "*")} ${units[index]}`;
  return [...Map.groupBy(names.keys(), getKey).values()];
}

/** Returns the lowest and highest value: of the recording and zero, or if `isFitted` of the window. */
function computeScale(signal, channels, isFitted) {
  const values = channels.flatMap((channel) => [
    Math.min(...signal.minima[channel]),
    Math.max(...signal.maxima[channel]),
    ...(isFitted ? [] : [0, ...signal.ranges[channel]]),
  ]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const padding = (high - low) * 0.06 || 1;
  return [low - padding, high + padding];
}

function listTicks(low, high, maxCount) {
  const minStep = (high - low) / Math.max(2, maxCount);
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** `samples` is a signal that has the sample at `time`, if it is loaded. Its values are printed. */
export function drawSignal(canvas, signal, samples, { window: [start, end], span, time, isFitted }) {
  const [context, width, height] = prepareCanvas(canvas);
  const gutter = parseFloat(getThemeValue("gutter"));
  const toX = (seconds) => gutter + ((seconds - start) / (end - start)) * (width - gutter);
  const [colours, muted, groups] = [getSeriesColours(), getThemeValue("muted"), groupChannels(signal)];
  const plotHeight = height / groups.length;
  const legendHeight = plotHeight < 3 * LEGEND_HEIGHT ? 0 : LEGEND_HEIGHT;
  const plots = (signal.lines ? groups : []).map((channels, index) => {
    const [low, high] = computeScale(signal, channels, isFitted);
    const top = plotHeight * index;
    const toY = (value) => top + legendHeight + ((high - value) / (high - low)) * (plotHeight - legendHeight);
    return { channels, top, toY, ticks: listTicks(low, high, (plotHeight - legendHeight) / MIN_TICK_SPACING) };
  });

  context.save();
  context.rect(gutter, 0, width, height);
  context.clip();
  if (!signal.lines) {
    context.imageSmoothingEnabled = false;
    const left = toX(signal.time[0]);
    const step = signal.time.length > 1 ? toX(signal.time[1]) - left : width;
    context.drawImage((signal.image ??= createHeatMap(signal)), left, 0, step * signal.time.length, height);
  }
  for (const { channels, toY, ticks } of plots) {
    for (const tick of ticks) {
      context.fillStyle = tick ? `${getThemeValue("border")}90` : muted;
      context.fillRect(gutter, Math.round(toY(tick)), width, 1);
    }
    channels.forEach((channel, index) => {
      Object.assign(context, { strokeStyle: colours[index % colours.length], lineWidth: 1.25, lineJoin: "round" });
      context.beginPath();
      signal.time.forEach((seconds, point) => {
        if (signal.missing[point]) return;
        context[signal.missing[point - 1] ? "moveTo" : "lineTo"](toX(seconds), toY(signal.minima[channel][point]));
        context.lineTo(toX(seconds), toY(signal.maxima[channel][point]));
      });
      context.stroke();
    });
  }
  context.fillStyle = `${getThemeValue("background")}90`;
  context.fillRect(0, 0, toX(span.start), height);
  context.fillRect(toX(span.end), 0, width, height);
  context.fillStyle = getThemeValue("text");
  context.fillRect(toX(time) - 1, 0, 2, height);
  context.restore();

  const drawText = (text, x, y, colour, textAlign = "left") => {
    Object.assign(context, { textAlign, fillStyle: colour, strokeStyle: getThemeValue("surface"), lineWidth: 3 });
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  };
  if (!signal.lines) drawText(`${signal.names.length} of ${signal.channelCount} channels`, gutter + 6, 15, muted);
  const point = samples && findTimeIndex(samples.time, time);
  for (const { channels, top, toY, ticks } of plots) {
    context.fillStyle = getThemeValue("border");
    if (top) context.fillRect(0, Math.round(top), width, 1);
    for (const tick of ticks) {
      const y = clamp(toY(tick) + 4, top + 11, top + plotHeight - 2);
      drawText(formatNumber(tick, 7), gutter ? gutter - 6 : width - 4, y, muted, "right");
    }
    const columnWidth = Math.min(190, (width - gutter - 12) / channels.length);
    channels.forEach((channel, index) => {
      const value = !samples || samples.missing[point] ? "" : formatNumber(samples.maxima[channel][point]);
      drawText(
        `${signal.names[channel]}  ${value} ${(value && getUnit(signal, channel)) || ""}`,
        gutter + 6 + index * columnWidth,
        top + 15,
        colours[index % colours.length],
      );
    });
  }
}

function createHeatMap({ time, names, maxima, ranges }) {
  const image = new ImageData(time.length, names.length);
  maxima.flat().forEach((value, pixelIndex) => {
    const [low, high] = ranges[Math.floor(pixelIndex / time.length)];
    const intensity = clamp((value - low) / (high - low || 1), 0, 1);
    image.data.set([250 - 230 * intensity, 250 - 200 * intensity, 250 - 150 * intensity, 255], 4 * pixelIndex);
  });
  const canvas = new OffscreenCanvas(image.width, image.height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
