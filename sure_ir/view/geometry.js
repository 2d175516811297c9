// Where the points of a system of any rank stand in three dimensions.

const CLUSTER = 0.42; // how far the hidden indices spread a point
const VARIABLE_RING = 0.14; // how far the variables of one point stand from it
const FACE_MARGIN = 0.4;

const plus = (a, b) => a.map((value, axis) => value + b[axis]);
const scaled = (a, factor) => a.map((value) => value * factor);
const dot = (a, b) => a.reduce((total, value, axis) => total + value * b[axis], 0);
const cross = (a, b) => [0, 1, 2].map((n) => a[(n + 1) % 3] * b[(n + 2) % 3] - a[(n + 2) % 3] * b[(n + 1) % 3]);
const unit = (a) => scaled(a, 1 / Math.hypot(...a));
const mean = (places) => scaled(places.reduce(plus), 1 / places.length);
const onRing = (turn, radius) => [Math.cos(2 * Math.PI * turn) * radius, Math.sin(2 * Math.PI * turn) * radius, 0];

function extent(values) {
  return values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
}

// `axes` gives the index shown along x, y and z. One past the rank stands for none.
function projection(scene, axes) {
  const points = [...scene.variables, ...scene.faces].flatMap((item) => item.points);
  const hidden = scene.indices.map((_, index) => index).filter((index) => !axes.includes(index));
  const spreads = hidden.map((index, n) => {
    const [low, high] = extent(points.map((point) => point[index]));
    const direction = [0, 1, 2].map((axis) => (axis === 2 - (n % 3) ? 1 : 0.2));
    const length = CLUSTER / (high - low || 1) / 3 ** Math.floor(n / 3);
    return { index, middle: (low + high) / 2, direction: scaled(direction, length) };
  });
  const shown = (vector) => axes.map((index) => vector[index] ?? 0);
  return {
    shown,
    isFlat: scene.indices.length < 3,
    hiddenAlong: (vector) => hidden.filter((index) => vector[index]).map((index) => scene.indices[index]),
    place: (point) =>
      spreads.reduce((at, s) => plus(at, scaled(s.direction, point[s.index] - s.middle)), shown(point)),
  };
}

// The corners of a flat patch, square to `normal`, that covers `places` with a margin.
function patch(places, normal) {
  const across = unit(cross(normal, normal[0] || normal[1] ? [0, 0, 1] : [1, 0, 0]));
  const along = unit(cross(normal, across));
  const margins = [-1, 1].flatMap((u) => [-1, 1].map((v) => [u * FACE_MARGIN, v * FACE_MARGIN]));
  const flat = places.flatMap((at) => margins.map((margin) => plus([dot(at, across), dot(at, along)], margin)));
  const origin = scaled(normal, dot(mean(places), normal));
  return convexHull(flat).map(([u, v]) => plus(origin, plus(scaled(across, u), scaled(along, v))));
}

function convexHull(points) {
  const turnsLeft = (a, b, c) => (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]) > 1e-9;
  const half = (ordered) => {
    const chain = [];
    for (const point of ordered) {
      while (chain.length > 1 && !turnsLeft(chain.at(-2), chain.at(-1), point)) chain.pop();
      chain.push(point);
    }
    return chain.slice(0, -1);
  };
  const ordered = [...points].sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  return [...half(ordered), ...half(ordered.reverse())];
}
