// The charts and tables of totals. A row of `track.totals` has (estimate, low, high, truth) by label.

const collator = new Intl.Collator(undefined, { numeric: true });
const compareNames = (a, b) => collator.compare(a.name, b.name);
const [secondsFormat, countFormat] = [secondsDecimals, 0].map(
  (digits) => new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);
const totalsByTrack = tracks.map(({ totals }) => new Map(totals.sort(compareNames).map((row) => [row.name, row])));

function formatTotal([value, low, high, truth], { format }) {
  const interval = low === null ? null : `${format(low)} to ${format(high)}`;
  return [value === null ? null : format(value), interval, truth === null ? null : format(truth)];
}

/** Returns a table with a row for each [title, totals row, class index], without empty columns. */
function createTotalsTable(track, firstTitle, items) {
  const header = [firstTitle, track.unit, "Interval", "True", "Bouts", "Interval", "True"];
  const rows = items.map(([title, { seconds, bouts }, index]) => [
    title,
    ...formatTotal(seconds[index], secondsFormat),
    ...formatTotal(bouts[index], countFormat),
  ]);
  const columns = [...header.keys()].filter((column) => rows.some((row) => row[column] !== null));
  const table = createElement("table");
  const createCells = (row, scope) =>
    columns.map((column) => {
      const isHeader = scope === "col" || column === 0;
      return createElement(isHeader ? "th" : "td", { textContent: row[column] ?? "–", ...(isHeader && { scope }) });
    });
  table.createTHead().insertRow().append(...createCells(header, "col"));
  const body = table.createTBody();
  for (const row of rows) body.insertRow().append(...createCells(row, "row"));
  const container = createElement("div", { className: "table-container", tabIndex: 0 });
  container.append(table);
  return container;
}

const getChartTitle = (spec, track, name) =>
  `${spec.title.text}: ${name}${tracks.length > 1 && name !== track.name ? ` (${track.name})` : ""}`;

/** Returns a table of one recording's labels, omitting those that are neither predicted nor true. */
function createLabelTable(track, row) {
  const items = track.labels.map((label, index) => [label, row, index]);
  const occurs = ([, , index]) => row.bouts[index][0] || row.bouts[index][3] || row.seconds[index][0] >= 0.05;
  return createTotalsTable(track, "Label", items.filter(occurs));
}

function createLabelCharts(track, row) {
  const datasets = { totals: [row] };
  return track.byLabel.map((spec) => createChart(spec, { datasets, title: getChartTitle(spec, track, row.name) }));
}

function showTrackTotals(onSelect) {
  document.querySelectorAll(".track-totals .columns").forEach((container, trackIndex) => {
    const track = tracks[trackIndex];
    if (recordings.length === 1) {
      container.append(...createLabelCharts(track, track.totals[0]));
      container.after(createLabelTable(track, track.totals[0]));
      return;
    }
    const options = { datasets: { totals: track.totals }, renderer: track.totalsRenderer, onSelect };
    const getTitle = (spec) => (tracks.length > 1 ? getChartTitle(spec, track, track.name) : spec.title.text);
    container.append(...track.overview.map((spec) => createChart(spec, { ...options, title: getTitle(spec) })));
  });
}

function showLabelTotals(onSelect) {
  const [trackIndex, selectedClass] = $("#by-recording select").value.split(" ").map(Number);
  const track = tracks[trackIndex];
  const options = { datasets: { totals: track.totals }, renderer: track.totalsRenderer, showsTitle: true, onSelect };
  const createLabelChart = (spec) => {
    const title = getChartTitle(spec, track, track.labels[selectedClass]);
    return createChart(spec, { ...options, signals: { selectedClass }, title });
  };
  // Point events have no time budget.
  const specs = track.byRecording.slice(track.totals[0].seconds[selectedClass][0] === null ? -1 : 0);
  $("#by-recording .columns").replaceChildren(...specs.map(createLabelChart));
  const items = track.totals.map((row) => [row.name + (row.unfamiliar ? " (unfamiliar)" : ""), row, selectedClass]);
  const summary = $("#by-recording summary");
  summary.parentNode.replaceChildren(summary, createTotalsTable(track, "Recording", items));
}
