// The camera of the scene: reading it, and moving it from the keyboard.

const FROM_ABOVE = { eye: [0, -1, 2.2], center: [0, -0.15, 0], up: [0, 0, 1] };
const FROM_THE_SIDE = { eye: [2.05, -1.1, 0.85], center: [0, 0, -0.15], up: [0, 0, 1] };
const KEY_ANGLE = Math.PI / 18;
const KEY_ZOOM = 1.15;

const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([key, v]) => [key, change(v)]));
const plotlyCamera = (camera) => mapValues(camera, ([x, y, z]) => ({ x, y, z }));

// plotly has no public way to ask for the camera, and its events miss some gestures.
const glScene = (plot) => plot._fullLayout.scene._scene;

function cameraOf(plot) {
  const { eye, center, up } = glScene(plot).getCamera();
  return mapValues({ eye, center, up }, ({ x, y, z }) => [x, y, z]);
}

const armOf = ({ eye, center }) => plus(eye, scaled(center, -1));
const zoomed = (camera, factor) => ({ ...camera, eye: plus(camera.center, scaled(armOf(camera), factor)) });

// The field of view is vertical, so a tall plot needs the camera further away.
function homeCamera(scene, plot) {
  const home = scene.indices.length < 3 ? FROM_ABOVE : FROM_THE_SIDE;
  return zoomed(home, Math.max(1, (1.2 * plot.clientHeight) / plot.clientWidth));
}

function turned(camera, axis, angle) {
  const [n, cos, sin] = [unit(axis), Math.cos(angle), Math.sin(angle)];
  const turn = (v) => [scaled(v, cos), scaled(cross(n, v), sin), scaled(n, dot(n, v) * (1 - cos))].reduce(plus);
  return { ...camera, eye: plus(camera.center, turn(armOf(camera))), up: turn(camera.up) };
}

const CAMERA_KEYS = {
  ArrowLeft: (camera) => turned(camera, camera.up, KEY_ANGLE),
  ArrowRight: (camera) => turned(camera, camera.up, -KEY_ANGLE),
  ArrowUp: (camera) => turned(camera, cross(camera.up, armOf(camera)), KEY_ANGLE),
  ArrowDown: (camera) => turned(camera, cross(camera.up, armOf(camera)), -KEY_ANGLE),
  "+": (camera) => zoomed(camera, 1 / KEY_ZOOM),
  "=": (camera) => zoomed(camera, 1 / KEY_ZOOM),
  "-": (camera) => zoomed(camera, KEY_ZOOM),
};
