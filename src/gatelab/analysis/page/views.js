// The playground's pictures, from the frames of machine.js: the wall, the curves, and one network's diagram.

const WALL = 420, CHART_HEIGHT = 190, DIAGRAM = 360;
const RUNAWAY = 10; // times the first loss; networks on their way to diverging would take up the whole axis
const BAND = [0.1, 0.25, 0.5, 0.75, 0.9];

// One network's part of an array that has several.
function ownPart({ values, shape }, place = 0) {
  const cells = shape.reduce((a, b) => a * b, 1);
  return values.subarray(place * cells, (place + 1) * cells);
}

const levelsOf = (arrays, place) => Object.fromEntries(Object.entries(arrays).map(([name, array]) => [name, ownPart(array, place)]));
const wallColumns = (networks) => Math.max(3, Math.ceil(Math.sqrt(networks)));

const TILES = {
  plane(pen, box, { field }, _, look) {
    pen.putImageData(planeImage(field, Math.floor(2 * box.size), 1, look), 2 * box.x, 2 * box.y);
  },
  fit(pen, box, { field }, { x, y }, { colours }) {
    const at = (across, level) => [box.x + across * box.size, box.y + (1 - shareOf(level)) * box.size];
    const targets = Array.from(y, (level, row) => at(shareOf(x[row]), level)).sort(([a], [b]) => a - b);
    trace(pen, targets, colours.pale, 2);
    trace(pen, Array.from(field, (level, point) => at(point / (field.length - 1), level)), colours.orange, 1.3);
  },
  table(pen, box, { answers, wrong }, { outputs, classes }, look) {
    const across = Math.ceil(Math.sqrt(answers.length / outputs.length) / Math.sqrt(outputs.length)) * outputs.length;
    const [width, height] = [box.size / across, box.size / Math.ceil(answers.length / across)];
    answers.forEach((level, cell) => {
      const [x, y] = [box.x + width * (cell % across), box.y + height * Math.floor(cell / across)];
      pen.fillStyle = answerColour(level, classes, look);
      pen.fillRect(x, y, width, height);
      pen.fillStyle = look.colours.ink;
      if (wrong[cell]) pen.fillRect(x + width / 4, y + height / 4, width / 2, height / 2);
    });
  },
};

const TILE_LEGENDS = {
  plane: "Each tile is one seed's decision surface.",
  fit: "Each tile is one seed's fit, with the target in grey.",
  table: "Each tile is one seed's outputs, row by row, and a dark spot marks a wrong one.",
  undefined: "Each tile is one seed's curve of the first score.",
};

function drawWall(canvas, shape, { wall, close, latest, shown }, curve, look) {
  const networks = shape.networks.length, columns = wallColumns(networks), pitch = WALL / columns, rim = Math.min(5, pitch / 9);
  const pen = sheet("The seeds; click one, or use the arrow keys", pitch * Math.ceil(networks / columns), canvas, WALL);
  const rows = shape.picture && { ...shape.picture, ...levelsOf(close) }, scale = curve && scaleOf(curve.score, curve.each.flatMap((own) => [...own]));
  for (let network = 0; network < networks; network++) {
    const [left, top] = [pitch * (network % columns), pitch * Math.floor(network / columns)];
    const box = { x: left + rim, y: top + rim, size: pitch - 2 * rim };
    const ring = network === shown ? look.colours.ink : latest.scores.solved?.[network] ? look.colours.green : "white";
    pen.fillStyle = ring;
    pen.fillRect(left + rim / 4, top + rim / 4, pitch - rim / 2, pitch - rim / 2);
    pen.fillStyle = "#f7f7f7";
    pen.fillRect(box.x, box.y, box.size, box.size);
    if (shape.picture) TILES[shape.picture.kind](pen, box, levelsOf(wall, network), rows, look);
    else if (curve) {
      const at = (own, moment) => [box.x + curve.along[moment] * box.size, box.y + (1 - scale.share(own[network])) * box.size];
      trace(pen, curve.each.map(at), look.colours.blue, 1.3);
    }
  }
}

function extremes(values, low = Infinity, high = -Infinity) {
  for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

// The place of a value on an axis that holds all of `values`, and the axis's ticks.
function scaleOf({ name, isShare }, values) {
  if (isShare) return { share: (value) => Math.min(1, Math.max(0, value)), ticks: ticksBetween(0, 1, (share) => `${100 * share}%`) };
  const finite = values.filter(Number.isFinite), [least, most] = extremes(finite.filter((value) => value > 0));
  const isLogarithmic = name.endsWith("loss") && finite.every((value) => value >= 0) && most > 30 * least;
  const [low, high] = isLogarithmic ? [Math.log10(least), Math.log10(most)] : extremes(finite);
  return {
    share: (value) => Math.min(1, Math.max(0, ((isLogarithmic ? Math.log10(value) : value) - low) / (high - low || 1))),
    ticks: ticksBetween(low, high, (value) => tickText(isLogarithmic ? 10 ** value : value)),
  };
}

// A score that is not finite counts as the worst.
function bandOf(values, { isHigherBetter }) {
  const sorted = values.map((value) => (Number.isFinite(value) ? value : isHigherBetter ? -Infinity : Infinity)).sort();
  return BAND.map((share) => sorted[Math.round(share * (sorted.length - 1))]);
}

// Each line has its `steps` and, for each, a band whose middle entry is drawn as the line.
function drawBands(canvas, title, score, last, { present, previous, own }, { colours }) {
  const pen = sheet(title, CHART_HEIGHT, canvas), { along, ticks } = stepAxis(last);
  const ceiling = score.name?.endsWith("loss") ? RUNAWAY * Math.max(1, present.bands[0].at(-1)) : Infinity;
  const scale = scaleOf(score, [present, previous].flatMap((line) => line?.bands.flat() ?? []).map((value) => Math.min(value, ceiling)));
  const at = frame(pen, title, "updates", ticks, scale.ticks, colours, 24);
  const edge = ({ steps, bands }, place) => steps.map((step, moment) => at(along(step), scale.share(bands[moment].at(place))));
  const middle = (line) => edge(line, line.bands[0].length >> 1);
  if (previous) trace(pen, middle(previous), "#bbb", 2);
  for (let place = 0; place < present.bands[0].length >> 1; place++) {
    pen.beginPath();
    for (const point of [...edge(present, place), ...edge(present, -1 - place).reverse()]) pen.lineTo(...point);
    pen.fillStyle = `${colours.blue}29`;
    pen.fill();
  }
  if (own) trace(pen, middle(own), colours.ink, 1, [3, 3]);
  trace(pen, middle(present), colours.blue, 2);
}

// A unit's response as an image: over the plane, or else as a strip along the input or the rows.
function unitImage({ values, shape: [points, units] }, unit, isPlane, look) {
  const [low, high] = extremes(values, 0, 1), width = isPlane ? Math.sqrt(points) : points, height = points / width;
  const image = new ImageData(width, height), dots = new Uint32Array(image.data.buffer);
  const palette = (look.unitPalette ??= Uint32Array.from([...look.unitShades, NOT_FINITE], dotOf));
  for (let point = 0; point < points; point++) {
    const level = Math.round((TOP * (values[point * units + unit] - low)) / (high - low));
    dots[(height - 1 - Math.floor(point / width)) * width + (point % width)] = palette[Number.isFinite(level) ? level : BLANK];
  }
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function drawDiagram(canvas, picture, close, look) {
  const { colours } = look, layers = [0, 1, 2, 3].map((layer) => close[`units/${layer}`]).filter(Boolean);
  const outputs = close[`weights/${layers.length}`]?.shape[0] ?? picture.outputs.length;
  const counts = [picture.inputs.length, ...layers.map(({ shape }) => shape[1]), outputs], tallest = Math.max(...counts);
  const size = Math.min(64, 300 / tallest - 3, 150 / layers.length), height = Math.max(120, tallest * (size + 3) + 8), margin = 62;
  const pen = sheet("The network's hidden units and weights", height, canvas, DIAGRAM);
  const at = (column, unit) => [margin + (column * (DIAGRAM - 2 * margin)) / (counts.length - 1), ((unit + 0.5) * height) / counts[column]];
  const reach = (column) => (column && column <= layers.length ? size / 2 : 3);
  const strength = (value) => (Number.isFinite(value) ? Math.abs(value) / (Math.abs(value) + 3) : 0);
  const colourOf = (value) => (value > 0 ? colours.orange : colours.blue);
  for (let column = 1; column < counts.length; column++) {
    const weights = close[`weights/${column - 1}`], biases = close[`biases/${column - 1}`];
    for (let unit = 0; unit < counts[column]; unit++) {
      const [x, y] = at(column, unit);
      for (let source = 0; source < counts[column - 1]; source++) {
        const [left, top] = at(column - 1, source), ends = [[left + reach(column - 1), top], [x - reach(column), y]];
        const weight = weights?.values[unit * weights.shape[1] + source];
        if (weight !== undefined) trace(pen, ends, `${colourOf(weight)}cc`, 0.2 + 7 * strength(weight));
        else if (picture.isProduct && Math.floor((source * counts[column]) / counts[column - 1]) === unit) trace(pen, ends, colours.grey, 1, [3, 3]);
      }
      if (column <= layers.length) pen.drawImage(unitImage(layers[column - 1], unit, picture.kind === "plane", look), x - size / 2, y - size / 2, size, size);
      else write(pen, shortened(outputs === picture.outputs.length ? picture.outputs[unit] : `unit ${unit + 1}`, 8), x + 9, y, "left", colours.ink);
      if (!biases) continue;
      const bias = biases.values[unit];
      for (const [colour, rim] of [["white", 2], [colourOf(bias), 0]]) trace(pen, [[x - reach(column), y]], colour, 2 + 12 * strength(bias) + rim);
    }
  }
  picture.inputs.forEach((name, unit) => write(pen, shortened(name, 8), margin - 4, at(0, unit)[1], "right", colours.ink));
}

function diagramLegend({ kind, isProduct }, close) {
  const over = { plane: "over the plane", fit: "along the input", table: "across the rows" }[kind];
  const units = "units/0" in close ? `A tile is a ${isProduct ? "factor" : "hidden unit"} ${over}, dark where it is low. ` : "";
  return `${units}A line is a weight and a dot is a bias: orange if positive, blue if negative, and thicker if larger.${isProduct ? " The dashes multiply the factors." : ""}`;
}
