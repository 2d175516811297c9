// Which point the pointer means. plotly would name the one in front, however faint.

const POINTER_REACH = 8; // in pixels

// From a place in the scene to pixels of the plot, or null behind the camera.
function screenProjection(plot) {
  const { glplot, dataScale } = glScene(plot);
  const { model, view, projection } = glplot.cameraParams;
  const times = (v, matrix) => v.map((_, row) => v.reduce((total, x, column) => total + matrix[4 * column + row] * x, 0));
  const columns = [0, 1, 2, 3].map((axis) => {
    const basis = [...dataScale, 1].map((scale, n) => (n === axis ? scale : 0));
    return [model, view, projection].reduce(times, basis);
  });
  const [matrix, { clientWidth, clientHeight }] = [columns.flat(), plot];
  return (place) => {
    const [x, y, , w] = times([...place, 1], matrix);
    return w > 0 ? [((1 + x / w) * clientWidth) / 2, ((1 - y / w) * clientHeight) / 2] : null;
  };
}

// The text of the firing point under the pointer, else of the nearest point within reach.
function textAt(plot, [left, top]) {
  const onScreen = screenProjection(plot);
  let best = { score: Infinity, text: null };
  for (const { x, y, z, text, marker, meta } of plot.data.filter((trace) => trace.text)) {
    text.forEach((label, n) => {
      const at = onScreen([x[n], y[n], z[n]]);
      const distance = at ? Math.hypot(at[0] - left, at[1] - top) : Infinity;
      const isOnFiring = meta?.phase === "firing" && distance <= marker.size;
      const score = isOnFiring ? distance - marker.size - 1 : distance;
      if (score <= POINTER_REACH && score < best.score) best = { score, text: label };
    });
  }
  return best.text;
}

function followPointer(plot, tip) {
  const show = (event) => {
    const box = plot.getBoundingClientRect();
    const text = event.buttons ? null : textAt(plot, [event.clientX - box.left, event.clientY - box.top]);
    Object.assign(tip, { hidden: !text, textContent: text });
    tip.style.left = `${Math.min(event.clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${event.clientY - tip.offsetHeight - 8}px`;
  };
  plot.onpointermove = plot.onpointerup = show;
  // A finger leaves as soon as it lifts, and its label has yet to be read.
  plot.onpointerleave = (event) => (tip.hidden ||= event.pointerType !== "touch");
}
