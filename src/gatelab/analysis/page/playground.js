// The playground's controls. They ask machine.js for one frame at a time, so the page never waits for training.

const SECONDS_TO_WATCH = 10, PACE = 3; // at watching speed, the updates grow with this power of the time
const FRAME_MS = 100, WORTH_KEEPING_MS = 1000;
const ADDRESS = "playground", SHOWN = "show";

class Playground {
  constructor(data) {
    Object.assign(this, { look: data, playground: data.playground, isPlaying: false, shown: 0 });
    this.code = URL.createObjectURL(new Blob([byId("machine").textContent], { type: "text/javascript" }));
    byId("play").onclick = () => this.play(!this.isPlaying);
    byId("one-step").onclick = () => {
      const target = Math.max(this.step, this.run.stepTarget) + 1; // an earlier click may still be on its way
      this.play(false);
      this.ask((this.run.stepTarget = target));
    };
    byId("reset").onclick = () => {
      this.play(false);
      this.restart();
    };
    byId("wall").onclick = ({ offsetX, offsetY, target }) => {
      const columns = wallColumns(this.shape.networks.length), pitch = target.clientWidth / columns;
      this.show(Math.floor(offsetY / pitch) * columns + Math.floor(offsetX / pitch));
      byId("close-up").scrollIntoView({ block: "nearest" });
    };
    byId("wall").onkeydown = (event) => {
      const columns = wallColumns(this.shape.networks.length), move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
      if (!move) return;
      event.preventDefault();
      this.show(this.shown + move);
    };
    byId("more-sliders").open = matchMedia("(min-width: 700px)").matches;
    addEventListener("hashchange", () => this.followAddress());
    this.followAddress();
  }

  get shape() {
    return this.choice.shape;
  }

  get step() {
    return this.run.frame?.latest.step ?? 0;
  }

  followAddress() {
    const address = new URLSearchParams(location.hash.slice(1)), isOurs = address.has(ADDRESS);
    const entries = isOurs ? [...address].filter(([key]) => key !== ADDRESS && key !== SHOWN) : [];
    this.shown = Number(address.get(SHOWN));
    this.choose(...Choice.nearest(this.playground, entries));
    this.isToScroll = isOurs; // once it is drawn, and so has its size
  }

  writeAddress() {
    const entries = new URLSearchParams([...this.choice.entries, ...(this.shown ? [[SHOWN, this.shown]] : [])]);
    history.replaceState(history.state, "", `#${ADDRESS}${entries.size ? "&" : ""}${entries}`);
  }

  change(key, value) {
    const goesOn = this.isPlaying || this.run.frame?.isFinished;
    this.choose(...this.choice.with(key, value));
    this.writeAddress();
    this.play(Boolean(goesOn));
  }

  choose(choice, lacking) {
    const isNewShape = choice.shape !== this.choice?.shape;
    this.choice = choice;
    if (!(this.shown in this.shape.networks)) this.shown = 0;
    if (isNewShape) this.makeControls();
    this.playground.menus.forEach((_, menu) => (this.menus[menu].value = this.shape.options[menu]));
    for (const { input, output, place, slider } of this.sliders) {
      input.value = slider.offered.indexOf(choice.stops[place]);
      output.value = input.ariaValueText = numberText(slider.stops[choice.stops[place]]);
    }
    const names = lacking.map(([key, value]) => `${key}=${value}`).join(" and ");
    byId("playground-problem").textContent = names && `The page has no program for ${names} with these choices, so ${lacking.length > 1 ? "they are" : "it is"} left out.`;
    byId("playground-command").textContent = choice.command;
    this.restart();
  }

  makeControls() {
    const { shape, playground } = this, natural = new Intl.Collator("en", { numeric: true }).compare;
    this.menus ??= playground.menus.map((key, menu) => {
      const options = [...new Set(playground.shapes.map((each) => each.options[menu]))].sort(natural);
      const select = element("select", { ariaLabel: key, onchange: () => this.change(key, select.value) }, ...options.map((value) => element("option", { value }, value)));
      byId("menus").append(element("label", {}, element("span", {}, key), select));
      return select;
    });
    this.sliders = shape.sliders.flatMap((slider, place) => {
      if (slider.offered.length < 2) return [];
      const output = element("output"), value = () => slider.stops[slider.offered[input.value]];
      const input = element("input", { type: "range", ariaLabel: slider.key, max: slider.offered.length - 1 });
      input.oninput = () => (output.value = numberText(value()));
      input.onchange = () => this.change(slider.key, value());
      return { input, output, place, slider, label: element("label", {}, element("span", {}, slider.key), output, input) };
    });
    const labels = this.sliders.map(({ label }) => label);
    byId("sliders").replaceChildren(...labels.slice(0, 2));
    byId("other-sliders").replaceChildren(...labels.slice(2));
    byId("more-sliders").hidden = labels.length <= 2;
    byId("shape-notes").textContent = shape.notes.join(" ");
    byId("portrayal").hidden = !shape.picture;
    byId("charts").replaceChildren();
  }

  // A new worker need not wait for the old one to finish its frame.
  restart() {
    const { shape, choice } = this, { variant } = choice, own = (bytes) => bytes?.slice(); // a view would send all the page's bytes
    const mapped = (object, change) => Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));
    // A run that the user only passed through, on the way to another stop, does not replace the faint curves.
    if (this.run && this.step && (!this.isPlaying || performance.now() > this.run.began + WORTH_KEEPING_MS)) this.previous = this.run;
    this.worker?.terminate();
    this.worker = new Worker(this.code);
    this.worker.onmessage = ({ data }) => this.receive(data);
    this.worker.onerror = ({ message }) => this.fail(`This browser could not train it: ${message}`);
    this.run = { choice, records: [], frame: null, began: performance.now(), isWaiting: false, target: 0, stepTarget: 0, hasFailed: false };
    this.ask(0, {
      variant: {
        ...variant,
        programs: mapped(variant.programs, own),
        paths: own(variant.paths),
        arrays: mapped(variant.arrays, ({ values, ...array }) => ({ ...array, content: own(choice.contentOf({ values, ...array })) })),
      },
      shape: {
        networks: shape.networks.length,
        steps: shape.steps,
        marks: shape.marks,
        scores: shape.scores.map(({ name }) => name),
        picture: shape.picture && { wallPoints: own(shape.picture.wallPoints), closePoints: own(shape.picture.closePoints) },
      },
    });
  }

  ask(target, start) {
    const { run } = this;
    run.target = target;
    if (run.hasFailed || (run.isAskedAgain = run.isWaiting)) return;
    Object.assign(run, { isWaiting: true, asked: performance.now() });
    this.worker.postMessage({ start, target, milliseconds: FRAME_MS, shown: this.shown });
  }

  play(isPlaying) {
    if (isPlaying && this.run.frame?.isFinished) this.restart();
    this.isPlaying = isPlaying;
    byId("play").textContent = isPlaying ? "Pause" : "Play";
    if (isPlaying) this.askForNext(0);
    else this.run.isAskedAgain = false;
  }

  askForNext(seconds) {
    const { steps } = this.shape, time = (this.step / steps) ** (1 / PACE) + Math.min(seconds, 0.2) / SECONDS_TO_WATCH;
    this.ask(byId("full-speed").checked ? steps : Math.max(this.step + 1, Math.round(steps * time ** PACE)));
  }

  show(network) {
    if (!(network in this.shape.networks)) return;
    this.shown = network;
    this.writeAddress();
    this.ask(this.step);
  }

  fail(problem) {
    this.run.hasFailed = true;
    this.play(false);
    byId("playground-problem").textContent = problem;
  }

  receive(frame) {
    const { run } = this;
    if (frame.hasFailed) return this.fail("One of PyTorch's checks of values failed. The command below shows which.");
    run.records.push(...frame.records);
    Object.assign(run, { frame, isWaiting: false });
    if (frame.isFinished && this.isPlaying) this.play(false);
    this.draw();
    if (this.isToScroll) byId("playground").scrollIntoView();
    this.isToScroll = false;
    if (run.isAskedAgain || frame.shown !== this.shown) this.ask(run.isAskedAgain ? run.target : this.step);
    else if (this.isPlaying)
      requestAnimationFrame(() => this.isPlaying && this.run === run && this.askForNext((performance.now() - run.asked) / 1000));
  }

  rateAt({ choice }, { scores }) {
    return this.playground.rates[choice.shape.networks.length][scores.solved.filter(Boolean).length];
  }

  // A run's curve of a score, with what `band` makes of each record, if the run has that score.
  lineOf(run, name, band) {
    if (!run?.frame.latest.scores[name]) return null;
    const records = [...run.records, run.frame.latest];
    return { steps: records.map(({ step }) => step), bands: records.map((record) => band(record, run)) };
  }

  draw() {
    const { shape, look, run, previous } = this, { latest, close, shown, areIdentical } = run.frame, { solved } = latest.scores;
    const scores = shape.scores.filter(({ name }) => name in latest.scores), rate = solved && this.rateAt(run, latest);
    byId("update").value = `update ${numberText(latest.step)} of ${numberText(shape.steps)}`;
    byId("rate").textContent = rate ? (areIdentical && rate.ifIdentical) || rate.text : "";
    byId("one-step").disabled = run.frame.isFinished;

    const each = scores[0] && this.lineOf(run, scores[0].name, (record) => record.scores[scores[0].name]);
    drawWall(byId("wall"), shape, run.frame, !shape.picture && each && { score: scores[0], each: each.bands, along: each.steps.map(stepAxis(shape.steps).along) }, look);
    byId("wall-note").textContent = `${TILE_LEGENDS[shape.picture?.kind]}${solved ? " A green frame means solved." : ""} Click one to ${shape.picture ? "see it large" : "follow it in the charts"}.`;
    this.drawCharts(scores);
    const moves = previous?.choice.entries.map((entry) => entry.join("=")).join(" ") || "the run's own values";
    byId("charts-note").textContent = `The line is the median, with bands for the middle 50% and 80%, and the dashes are the chosen seed.${previous ? ` Grey is the previous run, with ${moves}.` : ""}`;

    const verdict = solved ? [solved[shown] ? "solved" : "unsolved"] : [];
    const values = scores.map(({ name, isShare }) => `${name} ${cellText({ kind: isShare ? "share" : "number", cells: [finiteOrNull(latest.scores[name][shown])], blank: "not finite" }, 0)}`);
    byId("seed-name").textContent = `${shape.networks[shown]}: ${[...verdict, ...values].join(", ")}`;
    if (!shape.picture) return;
    const legend = SKETCHES[shape.picture.kind](shape.picture, levelsOf(close), look, byId("large"))[1];
    byId("large-note").textContent = `${shape.picture.title}. ${legend} ${shape.picture.note}`;
    drawDiagram(byId("diagram"), shape.picture, close, look);
    byId("diagram-note").textContent = diagramLegend(shape.picture, close);
  }

  drawCharts(scores) {
    const { run, previous, look } = this, holder = byId("charts"), last = Math.max(this.shape.steps, previous?.choice.shape.steps ?? 0);
    const lines = (name, band) => ({ present: this.lineOf(run, name, band), previous: this.lineOf(previous, name, band) });
    const charts = scores.map((score) => {
      const { name } = score, own = this.lineOf(run, name, (record) => [record.scores[name][run.frame.shown]]);
      return [name, score, { ...lines(name, (record) => ((record.bands ??= {})[name] ??= bandOf(record.scores[name], score))), own }];
    });
    if (run.frame.latest.scores.solved) {
      const band = (record, of) => {
        const { share, interval: [low, high] } = this.rateAt(of, record);
        return of.frame.areIdentical ? [share, share, share] : [low, share, high];
      };
      charts.unshift(["solved, with its 95% interval", { isShare: true }, lines("solved", band)]);
    }
    charts.forEach(([title, score, drawn], place) => drawBands(holder.children[place] ?? holder.appendChild(element("canvas")), title, score, last, drawn, look));
  }
}

const finiteOrNull = (value) => (Number.isFinite(value) ? Number(value.toPrecision(3)) : null);
