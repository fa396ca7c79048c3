// The modal dialogs: a searchable list, and a small form.

import { $, clamp, createElement } from "./helpers.js";

const MAX_CHOICES = 200;

export const formatKey = (key) => key.replace(/[A-Z]/, "⇧$&");

/** Returns a button for a label, a span or another choice. `children` come before its `detail`. */
export function createRow({ name, key, colour, isPoint, detail, onSelect }, isCurrent, ...children) {
  return createElement(
    "button",
    { className: isCurrent ? "row current" : "row", onclick: onSelect, title: name },
    key && createElement("kbd", {}, formatKey(key)),
    colour &&
      createElement("span", { className: isPoint ? "swatch is-point" : "swatch", style: { background: colour } }),
    createElement("span", { className: "name" }, name),
    ...children,
    detail && createElement("span", { className: "muted detail" }, detail),
  );
}

const normaliseText = (text) => text.trim().normalize().toLowerCase();

/** Opens a searchable list. Without an exact match, the choices from `listNewChoices(text)` come first. */
export function openPicker(placeholder, choices, listNewChoices = () => []) {
  const search = $("search");
  let [visibleChoices, currentIndex] = [[], 0];
  const selectChoice = (choice) => {
    $("picker").close();
    choice?.onSelect();
  };
  const drawChoices = () => {
    const text = normaliseText(search.value);
    const exactMatches = choices.filter(({ name }) => normaliseText(name) === text);
    const partialMatches = choices.filter(
      (choice) => !exactMatches.includes(choice) && normaliseText(choice.name).includes(text),
    );
    const [newChoice, ...otherNewChoices] = text && !exactMatches.length ? listNewChoices(search.value.trim()) : [];
    visibleChoices = [newChoice, ...exactMatches, ...partialMatches.slice(0, MAX_CHOICES), ...otherNewChoices].filter(
      Boolean,
    );
    currentIndex = clamp(currentIndex, 0, visibleChoices.length - 1);
    const rows = visibleChoices.map((choice, index) =>
      createRow({ ...choice, onSelect: () => selectChoice(choice) }, index === currentIndex),
    );
    $("choices").replaceChildren(...rows);
    rows[currentIndex]?.scrollIntoView({ block: "nearest" });
  };
  search.oninput = () => {
    currentIndex = 0;
    drawChoices();
  };
  search.onkeydown = (event) => {
    const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(offset || event.key === "Enter")) return;
    event.preventDefault();
    if (!offset) return selectChoice(visibleChoices[currentIndex]);
    currentIndex += offset;
    drawChoices();
  };
  Object.assign(search, { value: "", placeholder, ariaLabel: placeholder });
  $("picker").showModal();
  drawChoices();
}

/**
 * Opens a form, and resolves when it closes. `buttons` maps each caption to a function of the fields' values;
 * the first is the default. If that function throws, the form stays open and shows the message.
 */
export function openPrompt({ title, text = "", fields = [], buttons, focusesCancel = false }) {
  const dialog = $("prompt");
  const inputs = fields.map(({ caption, ...properties }) =>
    createElement("input", { autocomplete: "off", ...properties }),
  );
  const submitButtons = Object.keys(buttons).map((caption, index) =>
    createElement("button", { className: index ? "" : "primary" }, caption),
  );
  const cancel = createElement("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  [$("prompt-title").textContent, $("prompt-text").textContent, $("prompt-error").textContent] = [title, text, ""];
  $("prompt-fields").replaceChildren(
    ...fields.map(({ caption }, index) => createElement("label", {}, caption, inputs[index])),
  );
  $("prompt-buttons").replaceChildren(...submitButtons, cancel);
  let isSubmitting = false;
  dialog.firstElementChild.onsubmit = async (event) => {
    event.preventDefault();
    if (isSubmitting) return;
    isSubmitting = true;
    try {
      await buttons[event.submitter.textContent](
        Object.fromEntries(inputs.map(({ name, value }) => [name, value.trim()])),
      );
      dialog.close();
    } catch (error) {
      $("prompt-error").textContent = error.message;
    }
    isSubmitting = false;
  };
  dialog.showModal();
  if (focusesCancel) cancel.focus();
  inputs[0]?.select();
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}
