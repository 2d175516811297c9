// The state of the page, and the controls that change it.

const SWEEP_MS = 8000;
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

// Without a `camera` the scene keeps its own, wherever the last gesture left it.
async function draw(camera) {
  const { scene: { times }, step } = state;
  const [firing, live] = ["firing", "live"].map(totalOverVisible);
  byId("step").value = step;
  byId("now").value = times.length ? `t = ${times[step]}: ${firing[step]} firing, ${live[step]} live` : "nothing to compute";
  byId("tip").hidden = true;
  await Plotly.react("chart", chartFigure(times, firing, live, step));
  await Plotly.react("domain", domainFigure(state.picture, state, camera ?? cameraOf(byId("domain"))));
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
  const count = state.scene.times.length;
  const pause = Math.max(80, Math.min(600, SWEEP_MS / count));
  const stride = Math.ceil((count * 80) / (4 * SWEEP_MS));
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
  setPlaying(false);
  byId("schedule").textContent = scene.schedule;
  const figure = ([name, n]) => element("div", {}, element("dt", {}, name), element("dd", {}, `${n}`));
  byId("figures").replaceChildren(...Object.entries(scene.figures).map(figure));
  byId("axes-section").hidden = scene.indices.length < 4;
  byId("axes").replaceChildren(...["x", "y", "z"].map(axisControl));
  byId("variables").replaceChildren(...scene.variables.map(variableControl));
  byId("step").max = Math.max(0, scene.times.length - 1);
  // Open on the widest wavefront, which says most about the schedule.
  const firing = totalOverVisible("firing");
  return update({ step: Math.max(0, firing.indexOf(extent(firing)[1])) }, homeCamera(scene, byId("domain")));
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
