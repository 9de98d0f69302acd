// A plot of one figure over the last five minutes.

import { el, setAttributes, setText } from "./dom.js";

const SECONDS = 300;
/** Points further apart than this are not joined: nothing is known of the time between them. */
const GAP_SECONDS = 4;

function svg(tag, attributes) {
  return setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
}

/** A round number that is a little above `value`. */
function ceiling(value) {
  if (value <= 0) return 0;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1.5, 2, 3, 4, 6, 8, 10, 15].find((step) => step * power >= value * 1.1);
}

export class Plot {
  now = el("strong");
  top = el("span");
  bottom = el("span");
  area = svg("path", { class: "area" });
  line = svg("path", { class: "line" });

  /** It plots each point's `field`, and `format` writes a value with its unit. */
  constructor(title, field, format) {
    this.field = field;
    this.format = format;
    const drawing = svg("svg", { viewBox: `0 0 ${SECONDS} 100`, preserveAspectRatio: "none", "aria-hidden": true });
    drawing.append(this.area, this.line);
    const times = el("div.times", ...["5 min ago", "4", "3", "2", "1", "now"].map((text) => el("span", text)));
    const caption = el("figcaption", el("span", title), this.now);
    this.element = el("figure.plot.panel", caption, el("div.axis", this.top, this.bottom), drawing, times);
  }

  /** The points are oldest first, each with its `age` in seconds. */
  update(history) {
    const points = history.filter((point) => point[this.field] !== null);
    const values = points.map((point) => point[this.field]);
    const top = ceiling(Math.max(...values)) || 1;
    const bottom = -ceiling(-Math.min(...values)) || 0;
    const y = (value) => ((100 * (top - value)) / (top - bottom)).toFixed(1);
    const runs = [];
    points.forEach((point, nth) => {
      if (!nth || points[nth - 1].age - point.age > GAP_SECONDS) runs.push([]);
      runs.at(-1).push([(SECONDS - point.age).toFixed(1), y(values[nth])]);
    });
    const lines = runs.map((run) => `M${run.join("L")}`);
    const areas = runs.map((run, nth) => `${lines[nth]}V${y(0)}H${run[0][0]}Z`);
    setAttributes(this.line, { d: lines.join("") });
    setAttributes(this.area, { d: areas.join("") });
    setText(this.top, this.format(top));
    setText(this.bottom, bottom ? this.format(bottom) : "0");
    setText(this.now, this.format(points.at(-1)?.age < GAP_SECONDS ? values.at(-1) : null));
  }
}
