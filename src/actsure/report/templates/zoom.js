// Zooms and pans a recording's timelines together, by pointer, touch and keyboard.

const MIN_VISIBLE_SECONDS = 0.2;
// The arguments of transformSpan, by key.
const TIMELINE_KEYS = { "+": [0.5], "=": [0.5], "-": [2], ArrowLeft: [1, 0, -0.25], ArrowRight: [1, 0, 0.25] };

function enableZoom(card, fullSpan) {
  const container = $(".timelines", card);
  const elements = [...container.querySelectorAll(".chart")];
  let span = fullSpan;
  // Scales the visible span about `anchor` and shifts it by `shift`, both fractions of its width.
  function transformSpan(factor, anchor = 0.5, shift = 0) {
    const oldDuration = span[1] - span[0];
    const duration = Math.min(fullSpan[1] - fullSpan[0], Math.max(MIN_VISIBLE_SECONDS, oldDuration * factor));
    const requestedStart = span[0] + anchor * (oldDuration - duration) + shift * oldDuration;
    const start = Math.max(fullSpan[0], Math.min(fullSpan[1] - duration, requestedStart));
    span = [start, start + duration];
    for (const element of elements) updateSignals(element, { span });
  }
  // Returns the pointer's position as a fraction of the plot's width.
  function getPosition(event) {
    const view = charts.get(elements[0]).embedResult?.view;
    const x = event.clientX - container.getBoundingClientRect().left;
    return view ? (x - view.origin()[0] - view.padding().left) / view.width() : 0.5;
  }
  const pointerPositions = new Map();
  container.onpointerdown = (event) => pointerPositions.set(event.pointerId, getPosition(event));
  container.onpointerup = container.onpointerleave = (event) => {
    pointerPositions.delete(event.pointerId);
  };
  container.onpointermove = (event) => {
    if (!pointerPositions.has(event.pointerId)) return;
    const [from, to] = [pointerPositions.get(event.pointerId), getPosition(event)];
    const pinchAnchor = [...pointerPositions].find(([id]) => id !== event.pointerId)?.[1];
    if (pinchAnchor === undefined) transformSpan(1, 0, from - to);
    else if (to !== pinchAnchor) transformSpan(Math.abs((from - pinchAnchor) / (to - pinchAnchor)), pinchAnchor);
    pointerPositions.set(event.pointerId, to);
  };
  container.ondblclick = (event) => {
    if (!event.target.closest("button")) transformSpan(event.shiftKey ? 3 : 1 / 3, getPosition(event));
  };
  container.onwheel = (event) => {
    if (!(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    transformSpan(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), getPosition(event));
  };
  container.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(TIMELINE_KEYS, event.key)) return;
    event.preventDefault();
    transformSpan(...TIMELINE_KEYS[event.key]);
  };
  for (const button of card.querySelectorAll(".zoom button")) button.onclick = () => transformSpan(+button.value);
}
