// The processor array: cells on a grid, and values on their way along its links.

const PITCH = 100;
const CELL = 56;
const LANE = 9;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// The first axis runs down and the second across. A line of cells lies across, and further axes repeat the grid.
function gridOf(cells) {
  const rank = cells[0]?.length ?? 0;
  const spans = Array.from({ length: rank }, (_, axis) => extent(cells.map((cell) => cell[axis])));
  return (cell) => {
    const place = [0, 0];
    const strides = [1, 1];
    for (let axis = 0; axis < Math.max(2, rank); axis++) {
      const side = (axis + (rank > 1 ? 1 : 0)) % 2;
      place[side] += (cell[axis] ?? 0) * strides[side];
      strides[side] *= spans[axis] ? spans[axis][1] - spans[axis][0] + 2 : 1;
    }
    return scaled(place, PITCH);
  };
}

// A route is a curve with a lane of its own. Only a link that passes other cells bends.
function routeOf(from, to, lane, kind) {
  const length = Math.hypot(to[0] - from[0], to[1] - from[1]);
  if (!length) return { at: (share) => plus(from, [lane, 19 - 6 * share]), path: "" };
  const along = scaled(plus(to, scaled(from, -1)), 1 / length);
  const side = scaled([-along[1], along[0]], Math.sign(along[0] || along[1]));
  const start = plus(from, plus(scaled(side, lane), scaled(along, kind === "input" ? CELL / 4 : CELL / 2)));
  const end = plus(to, plus(scaled(side, lane), scaled(along, kind === "output" ? -CELL / 4 : -CELL / 2)));
  const bend = plus(mean([start, end]), scaled(side, kind === "link" && length > 1.5 * PITCH ? Math.sign(lane || 1) * 0.75 * PITCH : 0));
  return {
    at: (t) => [scaled(start, (1 - t) ** 2), scaled(bend, 2 * t * (1 - t)), scaled(end, t * t)].reduce(plus),
    path: `M ${start} Q ${bend} ${end}`,
  };
}

function layOutArray({ array, variables }) {
  const place = gridOf(array.cells);
  const names = variables.map((variable) => variable.name);
  const lanes = { input: names.length, output: -1 };
  const spacing = Math.min(LANE, CELL / (names.length + 3));
  const routes = new Map();
  const journeys = array.journeys.map(([name, kind, label, source, target, departs, arrives]) => {
    const key = JSON.stringify([name, kind, source, target]);
    const variable = kind === "link" ? names.indexOf(name) : null;
    if (!routes.has(key)) {
      const lane = ((lanes[kind] ?? variable) - (names.length - 1) / 2) * spacing;
      const colour = FACE_COLOURS[kind] ?? colourOf(variable);
      routes.set(key, { ...routeOf(place(source), place(target), lane, kind), colour, variable, kind });
    }
    return { route: routes.get(key), label, departs, arrives };
  });
  const [first, last] = array.span;
  const times = Array.from({ length: last - first + 1 }, (_, n) => first + n);
  const firings = times.map(() => new Map());
  for (const [name, point, cell, cycle] of array.firings) {
    const work = firings[cycle - first];
    work.set(`${cell}`, [...(work.get(`${cell}`) ?? []), { name, point }]);
  }
  const changes = times.map(() => 0);
  for (const { departs, arrives } of journeys) [changes[departs - first]++, changes[arrives - first]--];
  let travelling = 0;
  const live = times.map((_, n) => (travelling += changes[n]));
  return { cells: array.cells, place, routes: [...routes.values()], journeys, times, firings, live, firing: firings.map((f) => f.size) };
}

function cellShape(picture, cell, work) {
  const [x, y] = picture.place(cell);
  const box = { x: x - CELL / 2, y: y - CELL / 2, width: CELL, height: CELL, rx: 7 };
  const point = work?.at(-1).point ?? "";
  const title = `cell ${tuple(cell)}: ${work?.map(({ name, point }) => name + point).join(" ") ?? "idle"}`;
  const text = shape("text", { x, y, "font-size": Math.min(13, 95 / (point.length || 1)) }, point);
  return shape("g", { class: work ? "cell busy" : "cell" }, shape("title", {}, title), shape("rect", box), text);
}

// A value that leaves in one cycle and arrives in the next is shown halfway. In play it slides the whole step.
function tokenShape({ route, label, departs, arrives }, cycle, slideMs) {
  const moved = (offset) => {
    const [x, y] = route.at((cycle - departs + offset) / Math.max(1, arrives - departs));
    return { transform: `translate(${x}px, ${y}px)` };
  };
  const token = shape("circle", { class: "value", r: 5, fill: route.colour }, shape("title", {}, label));
  Object.assign(token.style, moved(0.5));
  if (slideMs) token.animate([moved(0), moved(1)], { duration: slideMs, fill: "forwards" });
  return token;
}

function drawArray(svg, picture, { step, visible, slideMs }) {
  const cycle = picture.times[step];
  const isShown = ({ variable }) => variable === null || visible[variable];
  const isUnderWay = ({ route, departs, arrives }) =>
    departs <= cycle && (cycle < arrives || (cycle === departs && route.path)) && isShown(route);
  const wire = ({ path, colour, kind }) => shape("path", { d: path, stroke: colour, class: kind });
  const [xs, ys] = [0, 1].map((side) => extent(picture.cells.map((cell) => picture.place(cell)[side])));
  svg.setAttribute("viewBox", [xs[0] - PITCH, ys[0] - PITCH, xs[1] - xs[0] + 2 * PITCH, ys[1] - ys[0] + 2 * PITCH]);
  svg.replaceChildren();
  for (const route of picture.routes.filter((route) => route.path && isShown(route))) svg.append(wire(route));
  for (const cell of picture.cells) svg.append(cellShape(picture, cell, picture.firings[step].get(`${cell}`)));
  for (const journey of picture.journeys.filter(isUnderWay)) svg.append(tokenShape(journey, cycle, slideMs));
}
