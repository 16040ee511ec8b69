"use strict";
// The viewer's timeline: lanes over one axis of steps. Text only ever enters as text nodes.

const signed = (value) => (value > 0 ? "+" : "") + Number(value.toPrecision(3));

class Timeline {
  static LEFT = 54;

  constructor(svg, onStep) {
    this.svg = svg;
    const pick = (event) => {
      const x = event.clientX - svg.getBoundingClientRect().left - Timeline.LEFT;
      onStep(Math.floor(x / this.width));
    };
    // A finger that lands here may mean to scroll, so only its tap counts.
    svg.addEventListener("click", pick);
    svg.addEventListener("pointermove", (event) => event.buttons && event.pointerType === "mouse" && pick(event));
  }

  add(tag, attributes, text = "") {
    const node = document.createElementNS(this.svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
    return this.svg.appendChild(node);
  }

  x(step) {
    return Timeline.LEFT + (step + 0.5) * this.width;
  }

  // `sides` are {name, steps}, and a step is {labels, decision}.
  draw(sides, last, label, parting) {
    this.svg.replaceChildren();
    this.right = Math.max(this.svg.getBoundingClientRect().width, 2 * Timeline.LEFT);
    this.width = (this.right - Timeline.LEFT) / (last + 1);
    this.top = 0;
    this.paired = sides.length > 1;
    const decisions = sides.flatMap((side) => side.steps.flatMap((now) => now.decision ?? []));
    const values = (field) => decisions.flatMap((decision) => decision[field] ?? []);
    this.curves("probe's reading (near 0: false, near 1: true)", "reading", sides, values("reading"));
    this.curves("margin (above 0: the last option)", "margin", sides, values("margin"));
    if (decisions.some((decision) => decision.label !== null)) this.answers(sides);
    if (typeof sides[0]?.steps[0].labels[label] === "boolean") {
      this.bands(`steps on which "${label}" is true`, "truth", sides, (now) => now.labels[label]);
    }
    if (decisions.some((decision) => decision.edited)) {
      this.bands("steps on which the edit applied", "edited", sides, (now) => now.decision?.edited);
    }
    if (parting !== null) {
      this.add("line", { class: "parting", x1: this.x(parting), x2: this.x(parting), y2: this.top });
    }
    const every = [1, 2, 5, 10, 20, 50, 100, 500, 1000].find((n) => n * this.width > 34) ?? Math.ceil(last / 5);
    this.add("text", { y: this.top + 12 }, "step");
    for (let step = 0; step <= last; step += every) {
      this.add("text", { x: this.x(step), y: this.top + 12, "text-anchor": "middle" }, step);
    }
    this.cursor = this.add("rect", { class: "cursor", width: Math.max(this.width, 2), height: this.top });
    this.svg.setAttribute("viewBox", `0 0 ${this.right} ${this.top + 16}`);
  }

  point(step) {
    this.cursor.setAttribute("x", this.x(step) - this.width / 2);
  }

  // Gives the new lane's top.
  lane(title, height) {
    const y = this.top + 16;
    this.top = y + height + 2;
    this.add("text", { x: Timeline.LEFT, y: y - 4 }, title);
    this.add("rect", { class: "lane", x: Timeline.LEFT, y, width: this.right - Timeline.LEFT, height });
    return y;
  }

  mark(kind, side, step, y, decision) {
    const { label, choice } = decision;
    const verdict = label === null ? "unlabelled" : Number(label) === choice && !decision.fault ? "correct" : "wrong";
    const half = Math.max(1.5, Math.min(3.5, this.width / 4));
    this.add("rect", {
      class: `mark ${kind} ${side.name} ${verdict}`,
      "data-step": step,
      x: this.x(step) - half + this.paired * (side.name === "a" ? -half : half), // or B would hide A
      y: y - half,
      width: 2 * half,
      height: 2 * half,
      rx: side.name === "a" ? half : 0,
    });
  }

  curves(title, field, sides, values) {
    if (!values.length) return;
    const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), 0));
    const top = this.lane(title, 58);
    const y = (value) => top + 51 - (44 * (value - low)) / (high - low || 1);
    for (const end of new Set([low, high])) {
      const place = { x: Timeline.LEFT - 4, y: y(end) + 4, "text-anchor": "end" };
      this.add("text", place, signed(end));
    }
    this.add("line", { class: "rule", x1: Timeline.LEFT, x2: this.right, y1: y(0), y2: y(0) });
    for (const side of sides) {
      const value = (step) => side.steps[step]?.decision?.[field] ?? null;
      const steps = [...side.steps.keys()].filter((step) => value(step) !== null);
      const moves = steps.map((n) => `${value(n - 1) === null ? "M" : "L"}${this.x(n)} ${y(value(n))}`);
      this.add("path", { class: `line ${side.name}`, d: moves.join("") });
      for (const step of steps) this.mark(field, side, step, y(value(step)), side.steps[step].decision);
    }
  }

  answers(sides) {
    const top = this.lane("answers", 4 + 11 * sides.length);
    sides.forEach((side, line) => {
      side.steps.forEach(({ decision }, step) => {
        if (decision?.label != null) this.mark("answer", side, step, top + 7.5 + 11 * line, decision);
      });
    });
  }

  bands(title, kind, sides, holds) {
    const top = this.lane(title, 4 + 9 * sides.length);
    sides.forEach((side, line) => {
      side.steps.forEach((now, step) => {
        if (!holds(now)) return;
        const box = { x: this.x(step) - this.width / 2, y: top + 3 + 9 * line, width: this.width, height: 7 };
        this.add("rect", { class: `band ${kind} ${side.name}`, "data-step": step, ...box });
      });
    });
  }
}
