// Draws one network from the levels of sketches.py, in the colours and shapes of the other figures.

const TOP = 254, BLANK = 255, NOT_FINITE = [221, 221, 221], BOUNDARY = [34, 34, 34];
const WIDTH = 320, HEIGHT = 280;

// Clears a canvas, and gives it two dots for each pixel.
function sheet(label, height = HEIGHT, canvas = element("canvas"), width = WIDTH) {
  Object.assign(canvas, { role: "img", ariaLabel: label, width: 2 * width, height: 2 * height });
  canvas.style.width = `${width}px`;
  const pen = canvas.getContext("2d");
  pen.scale(2, 2);
  pen.textBaseline = "middle";
  return pen;
}

function write(pen, text, x, y, align, colour, font = "12px") {
  Object.assign(pen, { textAlign: align, fillStyle: colour, font: `${font} system-ui, sans-serif` });
  pen.fillText(text, x, y);
}

// A point that is not finite breaks the line.
function trace(pen, points, colour, width = 1, dashes = []) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineJoin: "round", lineCap: "round" });
  pen.setLineDash(dashes);
  pen.beginPath();
  let isDown = false;
  for (const [x, y] of points) {
    if (!isDown) pen.moveTo(x, y);
    isDown = Number.isFinite(y);
    pen.lineTo(x + 0.01, y); // so that a lone point shows as a dot
  }
  pen.stroke();
  pen.setLineDash([]);
}

function cross(pen, x, y, reach, colour) {
  for (const slope of [1, -1]) trace(pen, [[x - reach, y - slope * reach], [x + reach, y + slope * reach]], colour, reach > 8 ? 2.5 : 1.3);
}

const shareOf = (byte) => (byte === BLANK ? NaN : byte / TOP);
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const tickText = (value) => (Math.abs(value) >= 1e6 || (value && Math.abs(value) < 1e-3) ? value.toExponential(0) : numberText(Number(value.toPrecision(3))));

// A colour as one number, which is written to an image at once.
const dotOf = (shade) => new Uint32Array(Uint8Array.of(...shade, 255).buffer)[0];
const SURENESS = Float32Array.from({ length: 256 }, (_, level) => 2 * shareOf(level) - 1).map((root) => root * Math.abs(root));

// A square grid of levels, smoothed, with the boundary as a line of some thickness. The playground draws hundreds in a frame.
function planeImage(levels, dots, thickness, look) {
  const side = Math.sqrt(levels.length), scale = (side - 1) / dots, field = new Float32Array(dots * dots), line = new Float32Array(side);
  for (let row = 0; row < dots; row++) {
    const y = (dots - row - 0.5) * scale, below = y | 0, up = y - below;
    for (let cell = 0; cell < side; cell++) line[cell] = SURENESS[levels[below * side + cell] | 0] * (1 - up) + SURENESS[levels[(below + 1) * side + cell] | 0] * up;
    for (let column = 0; column < dots; column++) {
      const x = (column + 0.5) * scale, left = x | 0;
      field[row * dots + column] = line[left] + (line[left + 1] - line[left]) * (x - left);
    }
  }
  const image = new ImageData(dots, dots), colours = new Uint32Array(image.data.buffer);
  const palette = (look.palette ??= Uint32Array.from([...look.shades, NOT_FINITE, BOUNDARY], dotOf));
  for (let row = 0, dot = 0; row < dots; row++)
    for (let column = 0; column < dots; column++, dot++) {
      const value = field[dot];
      const isEdge = (column < dots - thickness && value * field[dot + thickness] < 0) || (row < dots - thickness && value * field[dot + thickness * dots] < 0);
      colours[dot] = palette[Number.isNaN(value) ? BLANK : isEdge ? BLANK + 1 : (((value + 1) * TOP + 1) / 2) | 0];
    }
  return image;
}

// The playground also shows the rows that a network is trained on.
function drawTraining(pen, { "training/x": x, "training/y": y = [] }, at, colourOf) {
  const inputs = x?.length / y.length;
  y.forEach((target, row) => target === BLANK || trace(pen, [at(x.subarray(inputs * row), target)], `${colourOf(target)}99`, 3));
}

function drawPlane(picture, levels, look, canvas) {
  const pen = sheet("The output over the plane of the two inputs", HEIGHT, canvas), { colours } = look;
  const [left, top, size] = [50, 4, 250], { field, x, y, wrong } = levels;
  const at = ([across, up]) => [left + size * shareOf(across), top + size * (1 - shareOf(up))];
  pen.putImageData(planeImage(field, 2 * size, 3, look), 2 * left, 2 * top);
  if (field.every((level) => level === BLANK)) write(pen, "no finite output", left + size / 2, top + size / 2, "center", colours.ink);
  drawTraining(pen, levels, at, (target) => (target ? "#a86400" : "#004a75"));
  write(pen, shortened(picture.inputs[0], 30), left + size / 2, top + size + 14, "center", colours.ink);
  write(pen, shortened(picture.inputs[1], 7), left - 4, top + size / 2, "right", colours.ink);

  const radius = y.length <= 16 ? 10 : 3;
  y.forEach((target, row) => {
    const [across, down] = at(x.subarray(2 * row));
    if (wrong[row]) cross(pen, across, down, 1.7 * radius, colours.ink);
    const [label, colour] = { 0: ["0", colours.blue], [TOP]: ["1", colours.orange], [BLANK]: ["-", colours.grey] }[target];
    Object.assign(pen, { fillStyle: colour, strokeStyle: "white", lineWidth: radius / 7 });
    pen.beginPath();
    pen.roundRect(across - radius, down - radius, 2 * radius, 2 * radius, target ? radius : 0);
    pen.fill();
    pen.stroke();
    if (radius === 10) write(pen, label, across, down + 1, "center", target === TOP ? colours.ink : "white", "bold 12px");
  });
  return [pen.canvas, "Blue is an output of 0 and orange 1. The line is the boundary, and a cross marks a wrong row."];
}

// Axes with a grid. Each tick is a share of its axis and a label. Gives the place of a pair of shares.
function frame(pen, title, across, xTicks, yTicks, colours, top = 40) {
  const height = pen.canvas.height / 2, at = (x, y) => [56 + x * (WIDTH - 76), height - 44 - y * (height - 44 - top)];
  write(pen, shortened(title, 40), 56, 10, "left", colours.ink, "bold 13px");
  write(pen, shortened(across, 30), at(0.5, 0)[0], height - 12, "center", colours.ink);
  for (const [share, label] of xTicks) {
    trace(pen, [at(share, 0), at(share, 1)], colours.pale);
    write(pen, label, at(share, 0)[0], height - 32, "center", colours.grey);
  }
  for (const [share, label] of yTicks) {
    trace(pen, [at(0, share), at(1, share)], colours.pale);
    write(pen, label, 52, at(0, share)[1], "right", colours.grey);
  }
  return at;
}

const ticksBetween = (low, high, text = tickText) =>
  (high > low ? [0, 0.5, 1] : high === low ? [0] : []).map((share) => [share, text(low + share * (high - low))]);

function drawFit(picture, levels, { colours }, canvas) {
  const pen = sheet("The network's fit to its targets", HEIGHT, canvas), { x, y, field, wrong } = levels, outputs = picture.outputs.length;
  const at = frame(pen, picture.outputs[0], picture.inputs[0], ticksBetween(...picture.across), ticksBetween(...picture.up), colours);
  if (outputs === 1) drawTraining(pen, levels, ([input], target) => at(shareOf(input), shareOf(target)), () => colours.grey);
  x.forEach((input, row) => {
    const point = at(shareOf(input), shareOf(y[row * outputs]));
    if (wrong[row * outputs]) cross(pen, ...point, 3, colours.ink);
    else trace(pen, [point], colours.ink, 3);
  });
  trace(pen, Array.from(field, (byte, step) => at(step / (field.length - 1), shareOf(byte))), colours.orange, 2);
  return [pen.canvas, "The line is the network and the dots are targets. A cross marks one that it misses."];
}

function answerColour(byte, classes, { shades, colours }) {
  if (byte === BLANK) return colours.pale;
  return classes > 2 ? `hsl(${137.5 * Math.round(shareOf(byte) * (classes - 1))} 55% 72%)` : `rgb(${shades[byte]})`;
}

function drawTable({ inputs, outputs, classes }, levels, look, canvas) {
  const { colours } = look, [left, pitch] = [90, 17], width = ((WIDTH - left) * inputs.length) / levels.x.length;
  const pen = sheet("The inputs, targets and outputs, row by row", pitch * (inputs.length + 2 * outputs.length + 1.5), canvas);
  const grey = (byte) => (byte === BLANK ? colours.pale : `hsl(0 0% ${92 - 60 * shareOf(byte)}%)`), shade = (byte) => answerColour(byte, classes, look);
  const blocks = [["", inputs, levels.x, grey], ["target ", outputs, levels.y, shade], ["output ", outputs, levels.answers, shade]];
  let top = 0;
  for (const [lead, names, bytes, colourOf] of blocks) {
    const wrong = bytes === levels.answers ? levels.wrong : [];
    names.forEach((name, line) => write(pen, shortened(lead + name, 13), left - 5, top + pitch * (line + 0.5), "right", colours.ink));
    bytes.forEach((byte, cell) => {
      const x = left + width * Math.floor(cell / names.length), y = top + pitch * (cell % names.length);
      pen.fillStyle = colourOf(byte);
      pen.fillRect(x, y, width - 1, pitch - 1);
      if (wrong[cell]) cross(pen, x + width / 2 - 0.5, y + pitch / 2, Math.min(5, width / 2 - 1.5), colours.ink);
    });
    top += pitch * (names.length + 0.5);
  }
  const legend = classes > 2 ? "Each class has a colour" : "Blue is low and orange high";
  return [pen.canvas, `A column is a row of the table, and dark inputs are high. ${legend}, and a cross marks a wrong output.`];
}

const SKETCHES = { plane: drawPlane, fit: drawFit, table: drawTable };

// A logarithmic axis of updates: the share of it at a step, and its ticks.
function stepAxis(last) {
  const along = (step) => Math.log1p(Math.min(step, last)) / Math.log1p(Math.max(1, last));
  const decades = Array.from(String(last), (_, power) => 10 ** power).filter((_, power, all) => power % Math.ceil(all.length / 4) === 0);
  return { along, ticks: [0, ...decades].filter((step) => step <= last && (step !== 1 || last < 1e4)).map((step) => [along(step), tickText(step)]) };
}

function drawCurves(panel, place, allSteps, last, { colours }) {
  const pen = sheet(`The ${panel.score} through training`), [low, high, isLogarithmic] = panel.scales(place), { along, ticks } = stepAxis(last);
  const text = panel.isShare ? (share) => `${100 * share}%` : (value) => tickText(isLogarithmic ? 10 ** value : value);
  const at = frame(pen, panel.score + (isLogarithmic ? ", on a logarithmic scale" : ""), "updates", ticks, ticksBetween(low, high, text), colours);
  let legendX = 56;
  panel.lines.forEach(([label, colour, style], line) => {
    const bytes = panel.values(place).subarray(line * allSteps.length), dashes = { "--": [7, 5], "-.": [7, 5, 1, 5], ":": [1, 4] }[style];
    trace(pen, allSteps.map((step, moment) => at(along(step), shareOf(bytes[moment]))), colour, 2, dashes);
    if (panel.lines.length === 1) return;
    trace(pen, [[legendX, 28], [legendX + 18, 28]], colour, 2, dashes);
    write(pen, label, legendX + 22, 28, "left", colours.ink);
    legendX += 32 + pen.measureText(label).width;
  });
  return pen.canvas;
}

// The canvases of the network at `place` in its group of portraits, and a note on them.
function portrait({ picture, panels, steps, problem }, place, lastStep, look) {
  if (problem) return [[], problem];
  const curves = panels.map((panel) => drawCurves(panel, place, steps, lastStep, look));
  if (!picture) return [curves, ""];
  const levels = Object.fromEntries(Object.entries(picture.levels).map(([name, array]) => [name, array(place)]));
  const [canvas, legend] = SKETCHES[picture.kind](picture, levels, look);
  return [[canvas, ...curves], `${picture.title}. ${legend} ${picture.note}`];
}
