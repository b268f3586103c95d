// What the playground's menus and sliders have chosen: a shape, and a stop of each of its sliders.

class Choice {
  constructor(playground, shape, stops = shape.sliders.map(({ home }) => home)) {
    Object.assign(this, { playground, shape, stops });
  }

  contentOf({ sliders, values }) {
    return values?.[sliders.map((slider) => this.stops[slider]).join(",")];
  }

  // The compiled programs that train it. Not every combination of stops has any.
  get variant() {
    const hasInputs = ({ arrays }) => Object.values(arrays).every((array) => !array.values || this.contentOf(array));
    return this.shape.variants.find((variant) => this.stops.every((stop, slider) => variant.stops[slider].includes(stop)) && hasInputs(variant));
  }

  // The sliders that are not at the run's own values, as pairs of a key and a value.
  get moves() {
    return this.shape.sliders.flatMap(({ key, stops, home }, slider) => (this.stops[slider] === home ? [] : [[key, stops[this.stops[slider]]]]));
  }

  get command() {
    const [before, after] = this.shape.command, overrides = this.shape.sliders.map(({ overrides }, slider) => overrides[this.stops[slider]]);
    return [before, ...overrides, after].filter(Boolean).join(" ");
  }

  get entries() {
    return [...this.playground.menus.map((key, menu) => [key, this.shape.options[menu]]), ...this.moves];
  }

  // The nearest choice to some keys and values, of which the first count most. It also gives those that it lacks.
  static nearest(playground, entries) {
    let { shapes } = playground; // the best first
    for (const [key, value] of entries) {
      const fitting = shapes.filter(({ options }) => options[playground.menus.indexOf(key)] === value);
      if (fitting.length) shapes = fitting;
    }
    let choice = new Choice(playground, shapes[0]);
    const lacking = entries.filter(([key, value]) => {
      if (playground.menus.includes(key)) return choice.shape.options[playground.menus.indexOf(key)] !== value;
      const slider = choice.shape.sliders.findIndex((each) => each.key === key), { stops, offered } = choice.shape.sliders[slider] ?? {};
      const stop = offered?.find((place) => stops[place] === Number(value));
      const moved = stop !== undefined && new Choice(playground, choice.shape, choice.stops.with(slider, stop));
      if (moved.variant) choice = moved;
      return !moved.variant;
    });
    return [choice, lacking];
  }

  with(key, value) {
    return Choice.nearest(this.playground, [[key, value], ...this.entries.filter(([other]) => other !== key)]);
  }
}
