// The dialogs in which a rater gives their name, and names labels and tracks.

import * as api from "./api.js";
import { openPicker, openPrompt } from "./dialogs.js";
import { createLabelChoice } from "./panels.js";

const splitNames = (text) =>
  text
    .split(/[,;]/)
    .map((name) => name.trim())
    .filter(Boolean);

async function editDefinition(editor, action, fields) {
  editor.state = await api.postJson("define", { action, track: editor.view?.track, ...fields });
}

async function addLabels(editor, track, { labels = "", points = "" }) {
  for (const [text, isPoint] of [
    [labels, false],
    [points, true],
  ]) {
    for (const name of splitNames(text)) {
      // After an error, the form is submitted again with the names that were added before it.
      const isDefined = editor.state.tracks
        .find((other) => other.name === track)
        .labels.some((label) => label.name === name);
      if (!isDefined) await editDefinition(editor, "add_label", { track, name, is_point: isPoint });
    }
  }
}

const LABEL_FIELDS = [
  { name: "labels", caption: "Actions with a duration", placeholder: "grooming, rearing, walking" },
  { name: "points", caption: "Point events (optional)", placeholder: "lever press" },
];

const createRaterField = (value) => ({ name: "rater", caption: "Your name", value, required: true, maxLength: 200 });

async function setRater(editor, rater) {
  editor.state = await api.getJson("state", { rater });
  api.viewer.rater = sessionStorage.rater = rater;
}

/** Asks for what labelling lacks at the start: the rater's name, the first labels, or both. */
export function askForSetup(editor, asksForRater) {
  const { tracks, raters } = editor.state;
  const asksForLabels = tracks.length === 1 && tracks[0].labels.length === 1;
  if (!asksForRater && !asksForLabels) return;
  const labelText =
    "Separate the names with commas. Each gets a key. You can add, rename and group them into tracks later.";
  const raterText = `Each rater sees only their own labels.${raters.length ? ` So far: ${raters.join(", ")}.` : ""}`;
  return openPrompt({
    title: asksForLabels ? "What do you want to label?" : "Who is labelling?",
    text: asksForLabels ? labelText : raterText,
    fields: [...(asksForLabels ? LABEL_FIELDS : []), ...(asksForRater ? [createRaterField(api.viewer.rater)] : [])],
    buttons: {
      async Start(values) {
        if (asksForRater) await setRater(editor, values.rater);
        await addLabels(editor, tracks[0].name, values);
      },
    },
  });
}

export async function changeRater(editor) {
  await openPrompt({
    title: "Who is rating?",
    text: "The name is saved with each decision, so that raters can be compared.",
    fields: [createRaterField(api.viewer.rater)],
    buttons: { Save: ({ rater }) => setRater(editor, rater) },
  });
  await editor.refreshSpan();
}

/** Opens the list of labels. `applyLabel` is called with the chosen or added one. */
export function chooseLabel(editor, applyLabel) {
  const probabilities = editor.selected?.probabilities ?? new Map();
  const labels = editor.track.labels.toSorted(
    (a, b) => (probabilities.get(b.name) ?? 0) - (probabilities.get(a.name) ?? 0),
  );
  const createNewChoice = (text, isPoint) => ({
    name: `Add the ${isPoint ? "point event" : "label"} “${text}”`,
    onSelect: () =>
      editor.runAction(async () => {
        await editDefinition(editor, "add_label", { name: text, is_point: isPoint });
        await editor.refreshSpan();
        applyLabel(editor.track.labels.at(-1));
      }),
  });
  const choices = labels.map((label) => createLabelChoice(editor, label, applyLabel));
  openPicker("Search the labels, or type a new one", choices, (text) => [
    createNewChoice(text, false),
    createNewChoice(text, true),
  ]);
}

/** Opens the list of what can be added, renamed or removed. */
export function manageDefinitions(editor) {
  const { track, trackIndex } = editor;
  const createChoice = (name, prompt, properties) => ({
    ...properties,
    name,
    onSelect: () =>
      editor.runAction(async () => {
        await openPrompt({ title: name.replace("…", ""), ...prompt });
        editor.view.track = editor.state.tracks[trackIndex].name;
        await editor.refreshSpan();
      }),
  });
  const createNameField = (value) => ({ name: "name", caption: "Name", value, required: true });
  const addTrack = async (values) => {
    if (editor.state.tracks.every(({ name }) => name !== values.name))
      await editDefinition(editor, "add_track", values);
    await addLabels(
      editor,
      editor.state.tracks.find(({ name }) => name === values.name.replace(/\s+/g, " ")).name,
      values,
    );
  };
  const trackChoices = [
    createChoice("Add a track…", {
      text: "Labels that can overlap in time belong on different tracks.",
      fields: [createNameField(""), ...LABEL_FIELDS],
      buttons: { Add: addTrack },
    }),
    createChoice(`Rename the track “${track.name}”…`, {
      fields: [createNameField(track.name)],
      buttons: { Rename: (values) => editDefinition(editor, "rename_track", values) },
    }),
  ];
  const labelChoices = track.labels
    .filter(({ isFixed }) => !isFixed)
    .map((label) => {
      const buttons = {
        Rename: (values) => editDefinition(editor, "rename_label", { label: label.name, ...values }),
        Remove: () => editDefinition(editor, "remove_label", { label: label.name }),
      };
      const text = "It keeps its key, and everything that has this label gets the new name.";
      return createChoice(`Rename “${label.name}”…`, { text, fields: [createNameField(label.name)], buttons }, label);
    });
  openPicker("Edit the labels", [
    createChoice("Add labels…", {
      fields: LABEL_FIELDS,
      buttons: { Add: (values) => addLabels(editor, track.name, values) },
    }),
    ...(editor.state.command === "label" ? trackChoices : []),
    ...labelChoices,
  ]);
}
