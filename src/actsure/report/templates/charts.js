// Renders and saves charts. Python builds their Vega-Lite specifications.

const { recordings, tracks, scoreCharts, darkColours, secondsDecimals } = JSON.parse(
  document.getElementById("page-data").textContent,
);
const SAVED_WIDTHS = { timeline: 900, other: 560 };
const TITLE_LINE_PATTERN = /\S.{0,55}(?=\s|$)|\S.{0,55}/gu;

const $ = (selector, root = document) => root.querySelector(selector);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
const cloneTemplate = (selector) => document.importNode($(selector).content.firstElementChild, true);
const darkQuery = matchMedia("(prefers-color-scheme: dark)");
const isPrinting = () => document.documentElement.classList.contains("printing");

const charts = new WeakMap();
const compiledSpecs = new WeakMap();

/** Returns Vega's JSON for a Vega-Lite `spec`. The bundle has the compiler only inside vegaEmbed. */
async function compileSpec(spec) {
  let json;
  const patch = (vegaSpec) => {
    json = JSON.stringify(vegaSpec);
    return {};
  };
  (await vegaEmbed(createElement("div"), spec, { renderer: "svg", actions: false, patch })).finalize();
  return json;
}

/** Returns a Vega specification with the chart's data. Charts that share `spec` compile it once. */
async function buildVegaSpec(spec, { datasets, signals }, width, isDark) {
  if (!compiledSpecs.has(spec)) compiledSpecs.set(spec, compileSpec(spec));
  const recolour = (_, quote, colour) => quote + (darkColours[colour] ?? colour) + quote;
  const json = await compiledSpecs.get(spec);
  const vegaSpec = JSON.parse(isDark ? json.replace(/(["'])(#[0-9a-f]{3,6})\1/g, recolour) : json);
  for (const data of vegaSpec.data) {
    // Vega writes to its rows.
    if (Object.hasOwn(datasets, data.name)) data.values = datasets[data.name].map((row) => ({ ...row }));
  }
  for (const signal of vegaSpec.signals ?? []) {
    if (Object.hasOwn(signals, signal.name)) signal.value = signals[signal.name];
  }
  return spec.autosize ? { ...vegaSpec, width } : vegaSpec;
}

function setTitle(vegaSpec, title) {
  return { ...vegaSpec, title: { ...vegaSpec.title, text: title.match(TITLE_LINE_PATTERN) } };
}

/** Renders a visible chart, unless it has been rendered at this width and in this theme. */
async function renderChart(element, width = element.clientWidth) {
  const chart = charts.get(element);
  const isDark = darkQuery.matches && !isPrinting();
  const state = `${chart.spec.autosize && width} ${isDark}`;
  if (!element.isConnected) {
    resizeObserver.unobserve(element);
    chart.embedResult?.finalize();
  } else if (width && state !== chart.state && element.checkVisibility()) {
    chart.state = state;
    chart.embedResult?.finalize();
    let vegaSpec = await buildVegaSpec(chart.spec, chart, width, isDark);
    if (chart.showsTitle) vegaSpec = setTitle(vegaSpec, chart.title);
    const options = { renderer: chart.renderer, actions: false, tooltip: { theme: isDark ? "dark" : "light" } };
    chart.embedResult = await vegaEmbed(element.firstElementChild, vegaSpec, options);
    chart.embedResult.view.addEventListener("click", (_, item) => chart.onSelect?.(item?.datum ?? {}));
  }
  element.ariaBusy = false;
}

// Charts are rendered one per task, to keep the page responsive.
let renderQueue = Promise.resolve();
function scheduleRender(element) {
  element.ariaBusy = true;
  renderQueue = renderQueue.then(() => renderChart(element)).catch(reportError).then(() => new Promise(setTimeout));
}
const resizeObserver = new ResizeObserver((entries) => entries.forEach(({ target }) => scheduleRender(target)));
darkQuery.addEventListener("change", () => document.querySelectorAll(".chart").forEach(scheduleRender));

/** Renders every chart without yielding to the event loop: printing waits for microtasks only. */
async function renderAllCharts() {
  const widths = [...document.querySelectorAll(".chart")].map((element) => [element, element.clientWidth]);
  await Promise.all(widths.filter(([, width]) => width).map((pair) => renderChart(...pair)));
}

/** Saves the chart in the light theme, with its full title and colour key, at a width for papers. */
async function saveChart(chart, type) {
  const { legend, title } = chart;
  const spec = legend ? { ...chart.spec, layer: [...chart.spec.layer, legend] } : chart.spec;
  const vegaSpec = await buildVegaSpec(spec, chart, SAVED_WIDTHS[legend ? "timeline" : "other"], false);
  const { view, finalize } = await vegaEmbed(createElement("div"), setTitle(vegaSpec, title), { actions: false });
  const href = await view.toImageURL(type, type === "png" ? 3 : 1);
  finalize();
  createElement("a", { href, download: `${title}.${type}` }).click();
}

/**
 * Returns a chart's element, which is empty without Vega. `title` names the chart when it is saved,
 * and also on the page if `showsTitle`. `onSelect` receives the row of a clicked mark.
 */
function createChart(spec, options = {}) {
  if (!window.vegaEmbed) return new DocumentFragment();
  const element = cloneTemplate("#chart");
  const title = [spec.title?.text ?? ""].flat().join(" ");
  const chart = { spec, title, datasets: {}, signals: {}, renderer: "svg", ...options };
  for (const button of element.querySelectorAll("button")) {
    button.ariaLabel = `Save as ${button.textContent}`;
    button.onclick = () => saveChart(chart, button.value);
  }
  if (!spec.autosize) element.classList.add("fixed-size");
  if (spec.height > 0) element.style.minHeight = `${spec.height + 28}px`;
  element.ariaLabel = chart.title;
  element.ariaBusy = true;
  charts.set(element, chart);
  resizeObserver.observe(element);
  return element;
}

/** Sets Vega signals. The chart is updated at most once per animation frame. */
function updateSignals(element, signals) {
  const chart = charts.get(element);
  Object.assign(chart.signals, signals);
  chart.frameRequestId ||= requestAnimationFrame(async () => {
    await renderQueue;
    chart.frameRequestId = 0;
    for (const entry of Object.entries(chart.signals)) chart.embedResult?.view.signal(...entry);
    chart.embedResult?.view.runAsync();
  });
}

/** Replaces the elements that the macro render_chart wrote with their charts. */
function mountInlineCharts(sectionSelector, onSelect) {
  for (const script of document.querySelectorAll(`${sectionSelector} .chart-data`)) {
    const [spec, items] = JSON.parse(script.textContent);
    script.replaceWith(...items.map((item) => createChart(spec, { ...item, showsTitle: "title" in item, onSelect })));
  }
}

let expandedDetails = [];

/** Lays the page out at the paper's width, with every collapsed part open. */
function setPrinting(shouldPrint) {
  if (shouldPrint === isPrinting()) return;
  document.documentElement.classList.toggle("printing", shouldPrint);
  dispatchEvent(new Event("printingchange"));
  if (shouldPrint) expandedDetails = [...document.querySelectorAll("details:not([open])")];
  for (const details of expandedDetails) details.open = shouldPrint;
  renderAllCharts();
}

// While it paginates, Chromium switches the media type back and forth.
let isPrintRequested = false;
addEventListener("beforeprint", () => setPrinting((isPrintRequested = true)));
addEventListener("afterprint", () => setPrinting((isPrintRequested = false)));
matchMedia("print").addEventListener("change", ({ matches }) => setPrinting(matches || isPrintRequested));
