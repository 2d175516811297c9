// What plotly is asked to draw: the domain with its faces, and the chart over time.

// Text has a contrast of 4.5 or more against the page, and marks have 3.
const PALETTE = ["#2563eb", "#c2410c", "#9333ea", "#0e7490", "#a16207", "#be185d", "#4d7c0f", "#334155"];
const FACE_COLOURS = { input: "#047857", output: "#b91c1c" };
const IDLE_COLOUR = "#8a919e";
const FONT = { family: "system-ui, sans-serif", size: 12, color: "#374151" };

const colourOf = (n) => PALETTE[n] ?? `hsl(${(n * 137) % 360}, 70%, 28%)`;
const tuple = (numbers) => `(${numbers.join(",")})`;
const xyz = (places) => Object.fromEntries(["x", "y", "z"].map((name, axis) => [name, places.map((at) => at[axis])]));

// plotly reads tags in its labels, and names must stay text.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Everything about the picture that does not change with time.
function layOut(scene, axes, pixels) {
  const view = projection(scene, axes);
  const count = scene.variables.length;
  const variables = scene.variables.map((variable, n) => {
    const offset = onRing(n / count, count > 1 ? VARIABLE_RING : 0);
    const label = (point, at) => `${variable.name}${tuple(point)}\nt = ${scene.times[variable.fired[at]]}`;
    const places = variable.points.map((point) => plus(view.place(point), offset));
    return { ...variable, places, labels: variable.points.map(label), colour: colourOf(n) };
  });
  const placed = (face) => ({ ...face, places: face.points.map(view.place), hidden: view.hiddenAlong(face.normal ?? []) });
  const allFaces = scene.faces.map(placed);
  const faces = allFaces.filter((face) => face.points.length);
  const places = [...variables, ...faces].flatMap((item) => item.places);
  const bounds = [0, 1, 2].map((axis) => extent(places.length ? places.map((at) => at[axis]) : [0]));
  const longest = Math.max(...bounds.map(([low, high]) => high - low + 1));
  // A long thin domain is stretched across, or it would be drawn as a line.
  const stretch = bounds.map(([low, high]) => Math.max(1, longest / 8 / (high - low + 2)));
  if (view.isFlat) stretch[2] = 1;
  const reach = stretch.map((factor) => Math.max(0.7, longest / 5 / factor));
  // The grid of a flat domain lies just under its points, with room only for the arrowheads.
  const margins = reach.map((length, axis) => length * (view.isFlat && axis === 2 ? 0.11 : 1.1));
  const ranges = bounds.map(([low, high], axis) => [low - margins[axis], high + margins[axis]]);
  const sides = ranges.map(([low, high], axis) => (high - low) * stretch[axis]);
  const arrows = normalArrows(faces, view, reach);
  return {
    variables,
    faces: allFaces,
    size: Math.max(4, Math.min(12, 110 / longest, 95 / Math.cbrt(places.length)) * Math.min(1, pixels / 640)),
    faceTraces: [...faces.flatMap((face) => faceTraces(face, view)), ...arrows.flatMap((a) => arrowTraces(a, stretch))],
    faceLabels: arrows.map(arrowLabel),
    axes: axes.map((index, axis) => axisLayout(scene.indices[index], bounds[axis], ranges[axis])),
    aspect: scaled(sides, 2.1 / Math.hypot(...sides)),
  };
}

function faceTraces(face, view) {
  const color = FACE_COLOURS[face.kind];
  const text = face.points.map((point) => `${face.kind} ${face.label}\nat ${tuple(point)}`);
  const marker = face.hidden.length ? { color, size: 3, symbol: "diamond-open" } : { color, size: 1.5, symbol: "square" };
  const isPlain = face.normal && !face.hidden.length;
  // Outputs and regions share their points with computed values, which must stay within the pointer's reach.
  const aside = isPlain ? scaled(unit(view.shown(face.normal)), face.kind === "output" ? 0.25 : 0) : [0.25, 0.25, 0];
  const places = face.places.map((at) => plus(at, aside));
  const points = { type: "scatter3d", mode: "markers", ...xyz(places), marker, text };
  if (!isPlain) return [points];
  // An outline and not a sheet, which would hide the points behind it.
  const corners = patch(face.places, view.isFlat ? [0, 0, 1] : unit(view.shown(face.normal)));
  return [points, polyline([...corners, corners[0]], color, 3)];
}

const polyline = (places, color, width) => ({ type: "scatter3d", mode: "lines", ...xyz(places), line: { color, width } });

// One arrow serves all the faces of a kind that lie in one plane.
function normalArrows(faces, view, reach) {
  const planes = new Map();
  for (const face of faces.filter((f) => f.normal && view.shown(f.normal).some(Boolean))) {
    const key = [face.kind, face.normal, dot(face.normal, face.points[0])].join();
    planes.set(key, [...(planes.get(key) ?? []), face]);
  }
  return [...planes.values()].map((group) => {
    const { kind, normal } = group[0];
    const tail = mean(group.flatMap((face) => face.places));
    const shaft = unit(view.shown(normal)).map((value, axis) => value * reach[axis]);
    const names = [...new Set(group.map((face) => face.label))];
    return { tail, shaft, tip: plus(tail, shaft), normal, names, color: FACE_COLOURS[kind] };
  });
}

function arrowTraces({ tail, shaft, tip, color }, stretch) {
  const across = unit(cross(shaft, shaft[0] || shaft[1] ? [0, 0, 1] : [1, 0, 0]));
  const along = unit(cross(shaft, across));
  const base = plus(tail, scaled(shaft, 0.68));
  const radius = 0.1 * Math.hypot(...shaft.map((length, axis) => length * stretch[axis]));
  const rim = Array.from({ length: 12 }, (_, n) => {
    const [u, v] = onRing(n / 12, radius);
    return base.map((value, axis) => value + (across[axis] * u + along[axis] * v) / stretch[axis]);
  });
  const fan = { i: rim.map(() => rim.length), j: rim.map((_, n) => n), k: rim.map((_, n) => (n + 1) % rim.length) };
  return [polyline([tail, base], color, 6), { type: "mesh3d", ...xyz([...rim, tip]), ...fan, color }];
}

function arrowLabel({ tip: [x, y, z], shaft, normal, names, color }) {
  const listed = names.length > 2 ? [names[0], `${names.length - 1} more`] : names;
  const text = `${asText(listed.join(", "))} ${tuple(normal)}`;
  const yshift = (shaft[2] || shaft[1]) < 0 ? -14 : 14;
  return { x, y, z, text, showarrow: false, yshift, font: { color }, bgcolor: "rgba(255,255,255,0.92)" };
}

function axisLayout(name, [low, high], range) {
  const dtick = Math.ceil((high - low + 1) / 8);
  const style = { showspikes: false, zeroline: false, gridcolor: "#d1d5db", tickfont: { size: 11, color: "#4b5563" } };
  return { ...style, range, dtick, visible: name !== undefined, title: { text: asText(name ?? ""), font: { size: 16 } } };
}

// Three traces for each variable: firing at `step`, live then, and the rest.
function variableTraces(variable, step, size) {
  const phases = { idle: [], live: [], firing: [] };
  variable.fired.forEach((fired, at) => {
    const isLive = fired < step && step <= variable.lastRead[at];
    phases[fired === step ? "firing" : isLive ? "live" : "idle"].push(at);
  });
  const markers = {
    idle: { size: Math.max(1.2, size * 0.17), color: IDLE_COLOUR },
    live: { size: size * 0.5 },
    firing: { size, line: { color: "white", width: 1 } },
  };
  return Object.entries(phases).map(([phase, members]) => ({
    type: "scatter3d",
    mode: "markers",
    meta: { variable: variable.name, phase },
    ...xyz(members.map((at) => variable.places[at])),
    text: members.map((at) => variable.labels[at]),
    marker: { color: variable.colour, ...markers[phase] },
  }));
}

function domainFigure(picture, { step, visible, showsFaces }, camera) {
  const [xaxis, yaxis, zaxis] = picture.axes;
  const [x, y, z] = picture.aspect;
  const annotations = showsFaces ? picture.faceLabels : [];
  const shown = picture.variables.filter((_, n) => visible[n]);
  const data = [...(showsFaces ? picture.faceTraces : []), ...shown.flatMap((v) => variableTraces(v, step, picture.size))];
  return {
    // With no trace at all plotly would drop the scene and draw flat axes.
    data: data.length ? data : [polyline([], "white", 0)],
    layout: {
      font: FONT,
      showlegend: false,
      margin: { l: 0, r: 0, t: 0, b: 0 },
      scene: {
        xaxis, yaxis, zaxis, annotations,
        camera: plotlyCamera(camera),
        // Not "turntable", which ignores the mouse for half a second after each redraw.
        dragmode: "orbit",
        hovermode: false,
        aspectmode: "manual",
        aspectratio: { x, y, z },
      },
    },
    config: { responsive: true, displayModeBar: false },
  };
}

function chartFigure({ times, firing, live, names }, step) {
  const mode = times.length > 60 ? "lines" : "lines+markers";
  const now = { type: "line", x0: times[step], x1: times[step], yref: "paper", y0: 0, y1: 1 };
  // Left to itself, plotly would put ticks between the integers of a short axis.
  const axis = (text, spacing) => ({ title: { text, standoff: 4 }, fixedrange: true, dtick: spacing <= 1 ? 1 : null });
  return {
    data: [
      { type: "bar", name: names[0], x: times, y: firing, marker: { color: "#5b8def" } },
      { type: "scatter", name: names[1], x: times, y: live, mode, line: { color: "#111827", width: 2 } },
    ],
    layout: {
      font: FONT,
      margin: { l: 56, r: 20, t: 10, b: 38 },
      legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
      hovermode: "x unified",
      xaxis: axis("time", (times.at(-1) - times[0]) / 12),
      yaxis: { ...axis("values", extent([...firing, ...live])[1] / 3), rangemode: "tozero", gridcolor: "#eef0f3" },
      shapes: times.length ? [{ ...now, line: { color: "#c2410c", width: 2 } }] : [],
    },
    config: { responsive: true, displayModeBar: false },
  };
}
