// Draws one network from the bytes of portraits.py, in the colours and shapes of the other figures.

const TOP = 254, BLANK = 255;
const WIDTH = 320, HEIGHT = 280;

function sheet(label, height = HEIGHT) {
  const canvas = element("canvas", { role: "img", ariaLabel: label, width: 2 * WIDTH, height: 2 * height });
  canvas.style.width = `${WIDTH}px`;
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
const tickText = (value) => (Math.abs(value) >= 1e6 ? value.toExponential(0) : numberText(Number(value.toPrecision(3))));

function drawPlane(picture, place, { colours, shades }) {
  const pen = sheet("The output over the plane of the two inputs"), { side } = picture;
  const [left, top, size] = [50, 4, 250], dots = 2 * size;
  const roots = picture.surface(place), values = Array.from(roots, (byte) => 2 * shareOf(byte) - 1).map((root) => root * Math.abs(root));
  const field = Float32Array.from({ length: dots * dots }, (_, dot) => {
    const x = (((dot % dots) + 0.5) / dots) * (side - 1), y = (1 - (Math.floor(dot / dots) + 0.5) / dots) * (side - 1);
    const cell = Math.floor(y) * side + Math.floor(x), across = x % 1, up = y % 1;
    const along = (start) => values[start] * (1 - across) + values[start + 1] * across;
    return along(cell) * (1 - up) + along(cell + side) * up;
  });
  const image = new ImageData(dots, dots);
  field.forEach((value, dot) => {
    const isEdge = (dot % dots < dots - 3 && value * field[dot + 3] < 0) || value * field[dot + 3 * dots] < 0;
    image.data.set(Number.isNaN(value) ? [221, 221, 221] : isEdge ? [34, 34, 34] : shades[Math.round(((value + 1) / 2) * TOP)], 4 * dot);
    image.data[4 * dot + 3] = 255;
  });
  pen.putImageData(image, 2 * left, 2 * top);
  if (values.every(Number.isNaN)) write(pen, "no finite output", left + size / 2, top + size / 2, "center", colours.ink);
  write(pen, shortened(picture.inputs[0], 30), left + size / 2, top + size + 14, "center", colours.ink);
  write(pen, shortened(picture.inputs[1], 7), left - 4, top + size / 2, "right", colours.ink);

  const [x, y, wrong] = [picture.x(place), picture.y(place), picture.wrong(place)], radius = picture.rows <= 16 ? 10 : 3;
  y.forEach((target, row) => {
    const across = left + size * shareOf(x[2 * row]), down = top + size * (1 - shareOf(x[2 * row + 1]));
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
function frame(pen, title, across, xTicks, yTicks, colours) {
  const at = (x, y) => [56 + x * (WIDTH - 76), HEIGHT - 44 - y * (HEIGHT - 84)];
  write(pen, shortened(title, 40), 56, 10, "left", colours.ink, "bold 13px");
  write(pen, shortened(across, 30), at(0.5, 0)[0], HEIGHT - 12, "center", colours.ink);
  for (const [share, label] of xTicks) {
    trace(pen, [at(share, 0), at(share, 1)], colours.pale);
    write(pen, label, at(share, 0)[0], HEIGHT - 32, "center", colours.grey);
  }
  for (const [share, label] of yTicks) {
    trace(pen, [at(0, share), at(1, share)], colours.pale);
    write(pen, label, 52, at(0, share)[1], "right", colours.grey);
  }
  return at;
}

const ticksBetween = (low, high, text = tickText) =>
  (high > low ? [0, 0.5, 1] : high === low ? [0] : []).map((share) => [share, text(low + share * (high - low))]);

function drawFit(picture, place, { colours }) {
  const pen = sheet("The network's fit to its targets"), [x, y, line, wrong] = ["x", "y", "line", "wrong"].map((name) => picture[name](place));
  const at = frame(pen, picture.outputs[0], picture.inputs[0], ticksBetween(...picture.across), ticksBetween(...picture.up), colours);
  y.forEach((target, row) => {
    const point = at(shareOf(x[row]), shareOf(target));
    if (wrong[row * picture.outputs.length]) cross(pen, ...point, 3, colours.ink);
    else trace(pen, [point], colours.ink, 3);
  });
  trace(pen, Array.from(line, (byte, step) => at(step / (line.length - 1), shareOf(byte))), colours.orange, 2);
  return [pen.canvas, "The line is the network and the dots are targets. A cross marks one that it misses."];
}

function drawTable(picture, place, { colours, shades }) {
  const { inputs, outputs, rows, classes } = picture, [left, pitch] = [90, 17], width = (WIDTH - left) / rows;
  const pen = sheet("The inputs, targets and outputs, row by row", pitch * (inputs.length + 2 * outputs.length + 1.5));
  const grey = (byte) => `hsl(0 0% ${92 - 60 * shareOf(byte)}%)`;
  const classOf = (byte) => Math.round(shareOf(byte) * (classes - 1));
  const shade = (byte) => (classes > 2 ? `hsl(${137.5 * classOf(byte)} 55% 72%)` : `rgb(${shades[byte]})`);
  const blocks = [["", inputs, picture.x, grey], ["target ", outputs, picture.y, shade], ["output ", outputs, picture.answers, shade]];
  let top = 0;
  for (const [lead, names, array, colourOf] of blocks) {
    const bytes = array(place), wrong = array === picture.answers ? picture.wrong(place) : [];
    names.forEach((name, line) => write(pen, shortened(lead + name, 13), left - 5, top + pitch * (line + 0.5), "right", colours.ink));
    bytes.forEach((byte, cell) => {
      const x = left + width * Math.floor(cell / names.length), y = top + pitch * (cell % names.length);
      pen.fillStyle = byte === BLANK ? colours.pale : colourOf(byte);
      pen.fillRect(x, y, width - 1, pitch - 1);
      if (wrong[cell]) cross(pen, x + width / 2 - 0.5, y + pitch / 2, Math.min(5, width / 2 - 1.5), colours.ink);
    });
    top += pitch * (names.length + 0.5);
  }
  const legend = classes > 2 ? "Each class has a colour" : "Blue is low and orange high";
  return [pen.canvas, `A column is a row of the table, and dark inputs are high. ${legend}, and a cross marks a wrong output.`];
}

function drawCurves(panel, place, allSteps, last, { colours }) {
  const pen = sheet(`The ${panel.score} through training`), [low, high, isLogarithmic] = panel.scales(place);
  const along = (step) => Math.log1p(Math.min(step, last)) / Math.log1p(Math.max(1, last));
  const decades = Array.from(String(last), (_, power) => 10 ** power).filter((_, power, all) => power % Math.ceil(all.length / 4) === 0);
  const xTicks = [0, ...decades].filter((step) => step <= last && (step !== 1 || last < 1e4)).map((step) => [along(step), tickText(step)]);
  const text = panel.isShare ? (share) => `${100 * share}%` : (value) => tickText(isLogarithmic ? 10 ** value : value);
  const at = frame(pen, panel.score + (isLogarithmic ? ", on a logarithmic scale" : ""), "updates", xTicks, ticksBetween(low, high, text), colours);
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
  const [canvas, legend] = { plane: drawPlane, fit: drawFit, table: drawTable }[picture.kind](picture, place, look);
  return [[canvas, ...curves], `${picture.title}. ${legend} ${picture.note}`];
}
