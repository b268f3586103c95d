// Runs a variant's compiled programs, in a worker of its own. It only moves bytes and keeps the timetable.

const TYPES = { bool: Uint8Array, int32: Int32Array, int64: BigInt64Array, float32: Float32Array, float64: Float64Array };
const STACK_BYTES = 2 ** 20, PAGE_BYTES = 2 ** 16, SLICE_MS = 20;
const POINTS = "data/points";

class Machine {
  constructor({ programs, arrays, lanes, sizes }, networks) {
    Object.assign(this, { arrays, lanes, networks });
    this.shared = STACK_BYTES;
    this.scratch = this.shared + sizes.shared;
    this.blocks = Array.from({ length: Math.ceil(networks / lanes) }, (_, block) => this.scratch + sizes.scratch + block * sizes.block);
    this.memory = new WebAssembly.Memory({ initial: Math.ceil((this.blocks.at(-1) + sizes.block) / PAGE_BYTES) });
    const env = {
      __linear_memory: this.memory,
      __stack_pointer: new WebAssembly.Global({ value: "i32", mutable: true }, STACK_BYTES),
      __indirect_function_table: new WebAssembly.Table({ initial: 0, element: "anyfunc" }),
    };
    const instance = (binary) => new WebAssembly.Instance(new WebAssembly.Module(binary), { env });
    this.programs = Object.fromEntries(Object.entries(programs).map(([name, binary]) => [name, instance(binary).exports.program]));
    for (const [name, { content, type }] of Object.entries(arrays)) if (content) this.write(name, new TYPES[type](content.buffer));
  }

  cellsOf(name, block) {
    const { isShared, start, cells, type } = this.arrays[name];
    return new TYPES[type](this.memory.buffer, start + (isShared ? this.shared : block), isShared ? cells : cells * this.lanes);
  }

  // `values` has the cells of each network in turn, or of one that stands for all. Spare lanes repeat the last.
  write(name, values) {
    const { isShared, cells } = this.arrays[name], last = values.length / cells - 1;
    if (isShared) return this.cellsOf(name).set(values.subarray(0, cells));
    this.blocks.forEach((block, number) => {
      const target = this.cellsOf(name, block);
      for (let lane = 0; lane < this.lanes; lane++) {
        const first = Math.min(number * this.lanes + lane, last) * cells;
        for (let cell = 0; cell < cells; cell++) target[cell * this.lanes + lane] = values[first + cell];
      }
    });
  }

  // Gives an array's cells for each of some networks.
  read(name, networks) {
    const { cells } = this.arrays[name], { lanes } = this, values = new Float32Array(networks.length * cells);
    networks.forEach((network, place) => {
      const source = this.cellsOf(name, this.blocks[Math.floor(network / lanes)]);
      for (let cell = 0; cell < cells; cell++) values[place * cells + cell] = source[cell * lanes + (network % lanes)];
    });
    return values;
  }

  run(name, step, networks) {
    for (const number of new Set(networks.map((network) => Math.floor(network / this.lanes))))
      this.programs[name]?.(this.blocks[number], this.shared, this.scratch, BigInt(step));
  }

  namesUnder(prefix) {
    return Object.keys(this.arrays).filter((name) => name.startsWith(prefix));
  }
}

class Training {
  constructor({ variant, shape }) {
    Object.assign(this, { variant, shape, step: 0, slice: 1, records: [] });
    this.machine = new Machine(variant, shape.networks);
    this.everyone = Array.from({ length: shape.networks }, (_, network) => network);
    this.turns = variant.turns.map(({ update, after }) => ({ update: this.machine.programs[update], after }));
    // A scheduler's values are longer than their array, which holds one window of steps at a time.
    this.schedules = Object.entries(variant.arrays)
      .map(([name, { content, type, cells, isShared }]) => ({ name, window: cells, values: isShared && new TYPES[type](content.buffer) }))
      .filter(({ window, values }) => values.length > window);
    this.machine.run("start", 0, this.everyone);
    this.records.push(this.scores());
  }

  get isFinished() {
    return this.step >= this.shape.steps || this.machine.read("progress/stopped", this.everyone).every(Boolean);
  }

  advance(target, milliseconds) {
    const deadline = performance.now() + milliseconds, { watchEvery } = this.variant;
    while (this.step < target && !this.isFinished && performance.now() < deadline) {
      const mark = this.shape.marks.find((step) => step > this.step) ?? this.shape.steps;
      const periods = [watchEvery, ...this.schedules.map(({ window }) => window)].filter(Boolean);
      const [start, began] = [this.step, performance.now()];
      this.trainUntil(Math.min(target, mark, start + this.slice, ...periods.map((every) => start - (start % every) + every)));
      this.slice = Math.ceil(((this.step - start) * SLICE_MS) / (performance.now() - began + 1));
      for (const { name, window, values } of this.schedules) if (this.step % window === 0) this.machine.write(name, values.subarray(this.step));
      if (this.step === mark) this.records.push(this.scores());
      if (this.step % watchEvery === 0) this.watch();
    }
    if (this.isFinished && !this.hasEnded) {
      this.scores();
      this.machine.run("end", this.step, this.everyone);
      Object.assign(this, { hasEnded: true, latest: null });
    }
  }

  // Each block makes all its updates before the next one starts, so it stays in the cache.
  trainUntil(stop) {
    const { blocks, shared, scratch, programs } = this.machine, { paths, judgeEvery } = this.variant;
    for (const block of blocks)
      for (let step = this.step; step < stop; step++) {
        const { update, after } = this.turns[paths[step]];
        update(block, shared, scratch, BigInt(step));
        if (after.length) this.validate(after, block, step);
        if ((step + 1) % judgeEvery === 0) programs.judge(block, shared, scratch, BigInt(step + 1));
      }
    this.step = stop;
    if (this.turns[paths[stop - 1]].after.length) this.reported = stop;
  }

  validate(calls, block, step) {
    const { machine } = this;
    for (const { program, batches } of calls)
      for (const batch of batches ?? [null]) {
        if (batch !== null && this.variant.batchIndex in machine.arrays) machine.write(this.variant.batchIndex, BigInt64Array.of(BigInt(batch)));
        machine.programs[program](block, machine.shared, machine.scratch, BigInt(step));
      }
  }

  // A validation for the curves, which leaves the networks as they were.
  report() {
    for (const block of this.machine.blocks) {
      const kept = this.variant.restored.map((name) => this.machine.cellsOf(name, block)).map((cells) => [cells, cells.slice()]);
      this.validate(this.variant.report, block, this.step);
      for (const [cells, before] of kept) cells.set(before);
    }
    this.reported = this.step;
  }

  // What early stopping and a plateau do after a validation.
  watch() {
    this.scores();
    this.machine.run("watch", this.step, this.everyone);
  }

  scores() {
    const { machine, step, everyone } = this;
    if (this.latest?.step === step) return this.latest;
    machine.run("judge", step, everyone);
    if (this.reported !== step) this.report();
    const names = ["solved", ...this.shape.scores].filter((name) => `scores/${name}` in machine.arrays);
    this.latest = { step, scores: Object.fromEntries(names.map((name) => [name, machine.read(`scores/${name}`, everyone)])) };
    return this.latest;
  }

  // What a program of pictures.py gives, by name: an array with the networks in turn, and one network's shape.
  picture(program, networks, wanted = "") {
    const { machine } = this;
    machine.run(program, this.step, networks);
    const found = (name) => [name.slice(program.length + 1), { values: machine.read(name, networks), shape: machine.arrays[name].shape }];
    return Object.fromEntries(machine.namesUnder(`${program}/${wanted}`).map(found));
  }

  // The same over any number of points, which go through the program a few at a time.
  field(bytes, networks, wanted) {
    if (!bytes.length) return {};
    const { type, cells, shape: [atOnce] } = this.machine.arrays[POINTS], points = new TYPES[type](bytes.buffer);
    const count = (points.length * atOnce) / cells, whole = {};
    for (let first = 0; first < count; first += atOnce) {
      this.machine.write(POINTS, points.subarray((first * cells) / atOnce));
      for (const [name, { values, shape: [, width = 1] }] of Object.entries(this.picture("field", networks, wanted))) {
        whole[name] ??= { values: new Float32Array(networks.length * count * width), shape: [count, width] };
        const length = Math.min(atOnce, count - first) * width;
        networks.forEach((_, place) => whole[name].values.set(values.subarray(place * atOnce * width, place * atOnce * width + length), (place * count + first) * width));
      }
    }
    return whole;
  }

  // Whether the seeds make no difference, so that they are no sample of anything.
  get areIdentical() {
    const { machine, everyone } = this, isAsFirst = (name, network) => {
      const [first, own] = [machine.read(name, [0]), machine.read(name, [network])];
      return own.every((value, cell) => Object.is(value, first[cell]));
    };
    return everyone.length > 1 && machine.namesUnder("weights/").every((name) => everyone.every((network) => isAsFirst(name, network)));
  }

  frame(shown) {
    const { machine, everyone, shape: { picture } } = this;
    return {
      latest: this.scores(),
      records: this.records.splice(0),
      isFinished: this.isFinished,
      areIdentical: this.areIdentical,
      hasFailed: "failed" in machine.arrays && machine.read("failed", everyone).some(Boolean),
      wall: picture && (picture.wallPoints.length ? this.field(picture.wallPoints, everyone, "field") : this.picture("rows", everyone)),
      close: picture && { ...this.picture("rows", [shown]), ...this.field(picture.closePoints, [shown]) },
      shown,
    };
  }
}

let training;
onmessage = ({ data: { start, target, milliseconds, shown } }) => {
  if (start) training = new Training(start);
  training.advance(target, milliseconds);
  postMessage(training.frame(shown));
};
