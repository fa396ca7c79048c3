// Moving between modes, recordings, tracks and spans.

import * as api from "./api.js";
import { openPicker, openPrompt } from "./dialogs.js";
import { formatDuration, formatProgress, formatTime, snapTime } from "./helpers.js";
import { clipToSpan } from "./segments.js";

const MIN_SPAN_FRAMES = 2;

export async function changeMode(editor, mode) {
  const recording = editor.mode === "audit" ? undefined : editor.view?.recording;
  const enterMode = async () => {
    await editor.setMode(mode);
    await editor.showNextSpan({ recording });
    editor.showStatus("");
  };
  if (editor.mode !== "audit" || mode === "audit" || !editor.view) return enterMode();
  await openPrompt({
    title: "Leave the audit?",
    text: "You will see predictions and the names of recordings, which may bias the answers that remain.",
    buttons: { Leave: enterMode },
    focusesCancel: true,
  });
}

/** Lists the recordings. The chosen one is gone through from its first unanswered time. */
export async function chooseRecording(editor) {
  if (editor.mode === "audit") return;
  const { tracks, command, calibrated } = editor.state;
  const showRecording = async ({ recording, start }) => {
    if (!tracks.length) return editor.showSpan({ recording, track: "", start, end: start });
    await editor.setMode("recording");
    await editor.showNextSpan({ recording, length: editor.spanLength });
    if (!editor.view) await editor.showSpan({ recording, track: tracks[0].name, start, end: start }, { replace: true });
  };
  const choices = (await api.getJson("recordings")).map((entry) => {
    const details = [
      formatDuration(entry.duration),
      entry.isUnfamiliar ? "unfamiliar" : calibrated && tracks.length && `${formatDuration(entry.left)} of error left`,
      entry.checkedFraction !== null &&
        `${formatProgress(entry.checkedFraction)} ${command === "label" ? "labelled" : "checked"}`,
    ];
    return {
      name: entry.recording,
      detail: details.filter(Boolean).join(" · "),
      onSelect: () => editor.runAction(() => showRecording(entry), true),
    };
  });
  openPicker("Go through a recording", choices);
}

export async function chooseSimilarSpan(editor) {
  if (!editor.state.learner || editor.isSpanFixed) return;
  const { recording, track } = editor.view;
  const { start, end } = editor.selected ?? editor.view;
  const showMatch = async (span) => {
    await editor.setMode("suggested");
    await editor.showSpan({ ...span, track });
  };
  const choices = (await api.getJson("similar", { recording, start, end })).map((span) => ({
    name: span.recording,
    detail: `${formatTime(span.start)} to ${formatTime(span.end)}`,
    onSelect: () => editor.runAction(() => showMatch(span), true),
  }));
  if (!choices.length) return editor.showStatus("No similar span was found.");
  openPicker(`Most similar to ${formatTime(start)} to ${formatTime(end)}`, choices);
}

export function showTrack(editor, trackIndex) {
  const track = editor.state.tracks[trackIndex]?.name;
  return track && editor.showSpan({ ...editor.view, track, selection: editor.offer });
}

/** Multiplies the span's length by `factor`: from its start in a pass in time order, else around the selection. */
export function resizeSpan(editor, factor) {
  if (editor.isSpanFixed) return;
  const { view, selected } = editor;
  const length = Math.max((view.end - view.start) * factor, MIN_SPAN_FRAMES / view.grid.rate);
  const focus = (factor < 1 && selected && clipToSpan(view, selected)) || view;
  const centredStart = (focus.start + focus.end - length) / 2;
  const inside = factor < 1 ? Math.min(Math.max(centredStart, view.start), view.end - length) : centredStart;
  const start = editor.mode === "recording" ? view.start : snapTime(view.grid, inside);
  const end = snapTime(view.grid, (editor.mode === "recording" ? start : inside) + length);
  if (editor.mode === "recording") editor.spanLength = length;
  return editor.showSpan({ ...view, start, end, selection: editor.offer }, { replace: true, keepsPosition: true });
}

/** Shows the span at `fraction` (0 to 1) of the recording. */
export function showFraction(editor, fraction) {
  const { recording, track, grid, start, end } = editor.view;
  const time = snapTime(grid, grid.start + (fraction * grid.length) / grid.rate);
  return editor.showSpan({
    recording,
    track,
    start: time,
    end: editor.mode === "recording" ? snapTime(grid, time + end - start) : time,
  });
}
