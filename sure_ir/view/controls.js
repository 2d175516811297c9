// The state of the page, and the controls that change it.

const SWEEP_MS = 8000;
const CYCLE_MS = 600;
const scenes = JSON.parse(document.getElementById("scenes").textContent);
const byId = (id) => document.getElementById(id);
const state = {};

// Strings among `children` become text nodes, never markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const options = (names) => names.map((name, value) => element("option", { value }, name));

function totalOverVisible(series) {
  const shown = state.scene.variables.filter((_, n) => state.visible[n]);
  return state.scene.times.map((_, step) => shown.reduce((total, variable) => total + variable[series][step], 0));
}

// The domain counts the steps of the schedule, and the array its own cycles.
function timeline() {
  if (state.view === "array") {
    const { times, firing, live } = state.array;
    const caption = (n) => `cycle ${times[n]}: ${firing[n]} busy, ${live[n]} in transit`;
    return { times, firing, live, caption, names: ["busy cells", "values in transit"] };
  }
  const { times } = state.scene;
  const [firing, live] = ["firing", "live"].map(totalOverVisible);
  const caption = (n) => `t = ${times[n]}: ${firing[n]} firing, ${live[n]} live`;
  return { times, firing, live, caption, names: ["parallelism", "live values"] };
}

// Without a `camera` the scene keeps its own, wherever the last gesture left it.
async function draw(camera) {
  const series = timeline();
  byId("step").value = state.step;
  byId("now").value = series.times.length ? series.caption(state.step) : "nothing to compute";
  byId("tip").hidden = true;
  if (state.view === "array") drawArray(byId("array"), state.array, state);
  await Plotly.react("chart", chartFigure(series, state.step));
  if (state.view === "array" && !camera) return;
  await Plotly.react("domain", domainFigure(state.picture, state, camera ?? cameraOf(byId("domain"))));
}

function chooseView(view, camera) {
  state.view = document.body.dataset.view = view;
  byId("views").querySelector(`[value=${view}]`).checked = true;
  const { figures } = view === "array" ? state.scene.array : state.scene;
  const figure = ([name, n]) => element("div", {}, element("dt", {}, name), element("dd", {}, `${n}`));
  byId("figures").replaceChildren(...Object.entries(figures).map(figure));
  setPlaying(false);
  const { times, firing } = timeline();
  byId("step").max = Math.max(0, times.length - 1);
  // Open on the widest wavefront, which says most about the schedule.
  return update({ step: Math.max(0, firing.indexOf(extent(firing)[1])) }, camera);
}

function update(changes, camera) {
  Object.assign(state, changes);
  return draw(camera);
}

const resetView = () => draw(homeCamera(state.scene, byId("domain")));

function steer(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Home") resetView();
  else if (event.key in CAMERA_KEYS) draw(CAMERA_KEYS[event.key](cameraOf(byId("domain"))));
  else return;
  event.preventDefault();
}

function setPlaying(isPlaying) {
  clearInterval(state.timer);
  byId("play").textContent = isPlaying ? "Pause" : "Play";
  const count = timeline().times.length;
  const isArray = state.view === "array";
  // The eye must be able to follow a value along a link, so an array skips no cycle.
  const pause = isArray ? CYCLE_MS : Math.max(80, Math.min(600, SWEEP_MS / count));
  const stride = isArray ? 1 : Math.ceil((count * 80) / (4 * SWEEP_MS));
  state.slideMs = isPlaying ? pause : 0;
  // A redraw in the middle of a drag would snatch the camera away.
  const advance = () => state.isDragging || update({ step: state.step + stride < count ? state.step + stride : 0 });
  state.timer = isPlaying ? setInterval(advance, pause) : null;
}

function chooseAxis(axis, index) {
  const axes = state.axes.map((shown, n) => (n === axis ? index : shown === index ? state.axes[axis] : shown));
  byId("axes").querySelectorAll("select").forEach((select, n) => (select.value = axes[n]));
  arrange(axes);
  draw();
}

function arrange(axes) {
  const { clientWidth, clientHeight } = byId("domain");
  Object.assign(state, { axes, picture: layOut(state.scene, axes, Math.min(clientWidth / 1.2, clientHeight)) });
  byId("faces").replaceChildren(...state.picture.faces.map(faceEntry));
}

function axisControl(name, axis) {
  const onchange = (event) => chooseAxis(axis, Number(event.target.value));
  const select = element("select", { onchange }, ...options(state.scene.indices));
  select.value = axis;
  return element("label", {}, `${name} `, select);
}

function variableControl({ name }, n) {
  const onchange = (event) => update({ visible: state.visible.with(n, event.target.checked) });
  const box = element("input", { type: "checkbox", checked: true, onchange, style: `accent-color: ${colourOf(n)}` });
  return element("label", { style: `color: ${colourOf(n)}` }, box, name);
}

function faceEntry({ kind, label, normal, hidden }) {
  const name = element("span", { style: `color: ${FACE_COLOURS[kind]}` }, `${kind === "input" ? "in" : "out"} ${label}`);
  const note = hidden.length ? [element("small", {}, `\u25c7 along ${hidden.join(", ")}, hidden in this view`)] : [];
  return element("li", {}, name, element("code", {}, normal ? tuple(normal) : "no normal"), ...note);
}

function show(scene) {
  Object.assign(state, { scene, visible: scene.variables.map(() => true) });
  arrange([0, 1, 2]);
  byId("schedule").textContent = scene.schedule;
  byId("axes-section").hidden = scene.indices.length < 4;
  byId("axes").replaceChildren(...["x", "y", "z"].map(axisControl));
  byId("variables").replaceChildren(...scene.variables.map(variableControl));
  byId("views").hidden = !scene.array;
  state.array = scene.array && layOutArray(scene);
  return chooseView(scene.array ? "array" : "domain", homeCamera(scene, byId("domain")));
}

function scrubTo(step) {
  setPlaying(false);
  update({ step });
}

async function start() {
  byId("system").hidden = scenes.length < 2;
  byId("system").append(...options(scenes.map((scene, n) => scene.name ?? `system ${n + 1}`)));
  byId("system").onchange = (event) => show(scenes[event.target.value]);
  byId("play").onclick = () => setPlaying(!state.timer);
  byId("step").oninput = (event) => scrubTo(Number(event.target.value));
  byId("show-faces").onchange = (event) => update({ showsFaces: event.target.checked });
  byId("views").onchange = (event) => chooseView(event.target.value);
  byId("reset").onclick = resetView;
  byId("domain").onkeydown = steer;
  byId("domain").onpointerdown = () => (state.isDragging = true);
  window.onpointerup = window.onpointercancel = () => (state.isDragging = false);
  state.showsFaces = byId("show-faces").checked;
  await show(scenes[0]);
  followPointer(byId("domain"), byId("tip"));
  byId("chart").on("plotly_click", (event) => scrubTo(event.points[0].pointIndex));
  document.body.dataset.ready = "true";
}

start();
