// The recordings' cards: paging, search, highlighting and printing.

const PAGE_SIZE = 6;
let selectedLabel = null;

/** Returns -1 without a selection, and an unused index for a track that lacks the selected label. */
function getSelectedClass({ labels }) {
  return selectedLabel === null ? -1 : [...labels, selectedLabel].indexOf(selectedLabel);
}

function addTimelines(card, recording) {
  recording.tracks.forEach(({ span, datasets, renderer }, trackIndex) => {
    const track = tracks[trackIndex];
    const createHeading = () => (tracks.length > 1 ? [createElement("h4", { textContent: track.name })] : []);
    const title = recording.name + (tracks.length > 1 ? `: ${track.name}` : "") + (recording.unfamiliar ? " (unfamiliar)" : "");
    const signals = { span, selectedClass: isPrinting() ? -1 : getSelectedClass(track) };
    const chart = createChart(track.timeline, { datasets, signals, renderer, title, legend: track.legend });
    $(".timelines", card).append(...createHeading(), chart);
    const totals = totalsByTrack[trackIndex].get(recording.name);
    const columns = createElement("div", { className: "columns" });
    if (!isPrinting()) columns.append(...createLabelCharts(track, totals));
    $("details", card).append(...createHeading(), columns, createLabelTable(track, totals));
  });
  // The section on totals already shows those of a single recording.
  if (recordings.length === 1) $("details", card).remove();
  enableZoom(card, recording.tracks[0].span);
}

function addScores(container, scores) {
  const select = $("select", container);
  select.append(...scores.map(({ title }) => new Option(title)));
  select.hidden = scores.length === 1 || isPrinting();
  $("p", container).hidden = !select.hidden;
  select.onchange = () => {
    const { datasets, name, title } = scores[select.selectedIndex];
    const hasData = { distribution: datasets.score[0].quantiles.length, shares: datasets.steps.length };
    const specs = Object.entries(scoreCharts).flatMap(([key, spec]) => (hasData[key] ? [spec] : []));
    const createScoreChart = (spec) => createChart(spec, { datasets, title: `${spec.title.text}: ${name}` });
    $("p", container).textContent = title;
    $(".columns", container).replaceChildren(...specs.map(createScoreChart));
  };
  select.onchange();
}

function createCard(recording) {
  const card = cloneTemplate("#card");
  const removeElements = (selector) => card.querySelectorAll(selector).forEach((element) => element.remove());
  $("h3", card).textContent = recording.name;
  $(".caption", card).textContent = recording.captions.join(" · ");
  if (recording.unfamiliar) $(".warning span", card).textContent = recording.unfamiliar;
  else removeElements(".warning");
  if (recording.tracks.length) addTimelines(card, recording);
  else removeElements(".zoom, .timelines, details");
  if (recording.scores.length) addScores($(".score", card), recording.scores);
  else removeElements(".score");
  return card;
}

const [searchInput, orderSelect] = [$("#search"), $("#order")];
const topPager = $(".pager");
const bottomPager = $("#cards").insertAdjacentElement("afterend", topPager.cloneNode(true));
let pageOffset = 0;

/** Ignores case and accents, and how they are encoded: macOS stores file names decomposed. */
const normaliseText = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

/** Orders by exact match with the search text, then by the selected sort key, then by name. */
function findRecordings(searchText = searchInput.value) {
  const query = normaliseText(searchText.trim());
  const isExactMatch = ({ name }) => query !== "" && normaliseText(name) === query;
  const getSortKey = ({ sortKeys }) => sortKeys[orderSelect.value] ?? -Number.MAX_VALUE;
  return recordings
    .filter(({ name }) => normaliseText(name).includes(query))
    .sort((a, b) => isExactMatch(b) - isExactMatch(a) || getSortKey(b) - getSortKey(a) || compareNames(a, b));
}

function showRecordings(offset) {
  pageOffset = offset;
  const matches = findRecordings();
  const visibleRecordings = matches.slice(offset, offset + PAGE_SIZE);
  $("#cards").replaceChildren(...visibleRecordings.map(createCard));
  for (const { children: [output, previousButton, nextButton] } of [topPager, bottomPager]) {
    const range = `${offset + 1}–${offset + visibleRecordings.length} of ${matches.length.toLocaleString("en")}`;
    output.textContent = matches.length ? range : "No recording has that name";
    previousButton.disabled = !offset;
    nextButton.disabled = offset + PAGE_SIZE >= matches.length;
  }
  topPager.hidden = recordings.length <= PAGE_SIZE && matches.length > 0;
  bottomPager.hidden = matches.length <= PAGE_SIZE;
}

/** Turns to the card of the recording, and the occurrence, that was clicked in an overview. */
function revealRecording({ name, occurrence }) {
  const index = findRecordings("").findIndex((recording) => recording.name === name);
  if (index < 0) return;
  const offset = index - (index % PAGE_SIZE);
  if (searchInput.value || offset !== pageOffset) {
    searchInput.value = "";
    showRecordings(offset);
  }
  const card = $("#cards").children[index - offset];
  if (occurrence !== undefined) Object.assign($(".score select", card), { selectedIndex: occurrence }).onchange();
  card.focus({ preventScroll: true });
  card.scrollIntoView();
}

// Paper has no pager, so every recording gets a card.
addEventListener("printingchange", () => {
  $("#printed-cards").replaceChildren(...(isPrinting() ? findRecordings("").map(createCard) : []));
});

const orderTitles = new Set(recordings.flatMap(({ sortKeys }) => Object.keys(sortKeys)));
for (const title of orderTitles) orderSelect.add(new Option(title));
searchInput.oninput = orderSelect.onchange = () => showRecordings(0);
for (const button of document.querySelectorAll(".pager button")) {
  button.onclick = () => {
    showRecordings(pageOffset + PAGE_SIZE * button.value);
    if (bottomPager.contains(button)) $(".toolbar").scrollIntoView();
  };
}

const legendButtons = document.querySelectorAll(".legend button");
for (const button of legendButtons) {
  button.onclick = () => {
    selectedLabel = selectedLabel === button.value ? null : button.value;
    for (const legendButton of legendButtons) legendButton.ariaPressed = legendButton.value === selectedLabel;
    for (const container of document.querySelectorAll(".timelines")) {
      container.querySelectorAll(".chart").forEach((chart, trackIndex) => {
        updateSignals(chart, { selectedClass: getSelectedClass(tracks[trackIndex]) });
      });
    }
  };
}

$("#copy").onclick = async ({ target }) => {
  getSelection().selectAllChildren($("#statement"));
  const copyRequest = navigator.clipboard.writeText($("#statement").textContent);
  target.textContent = await copyRequest.then(() => "Copied", () => "Selected: copy it from the keyboard");
};

// Charts are rendered in mounting order, so mount them in document order.
mountInlineCharts("#summary");
showTrackTotals(revealRecording);
if ($("#by-recording option")) {
  $("#by-recording select").onchange = () => showLabelTotals(revealRecording);
  showLabelTotals(revealRecording);
}
mountInlineCharts("#scores", revealRecording);
mountInlineCharts("#time-courses");
showRecordings(0);
mountInlineCharts("main");
