// One side of the viewer in words and pictures. Text from a run only ever enters as text nodes.

const words = (name) => String(name).replaceAll("_", " ");

function element(tag, text = "", ...children) {
  const node = document.createElement(tag);
  node.append(text, ...children);
  return node;
}

// One row of an episode, as one role lived it. `name` is "a" or "b".
class Side {
  constructor(data, atlas, name, row, role) {
    Object.assign(this, { data, atlas, name, row, role });
    this.scored = row.outcome !== "unanswered"; // else the world paid for moves that nobody chose
    const track = data.tracks[row.track];
    const decisions = Map.groupBy(row.decisions, (decision) => decision.step);
    const told = [...Map.groupBy(track.events, ([step]) => step)];
    this.events = new Map(told.map(([step, own]) => [step, own.map(([, text]) => data.shared[text]).join(" ")]));
    this.ending = data.shared[track.events.at(-1)[1]];
    this.steps = track.roles[role].map(([observer, own, labels, isNew, total, page], step) => ({
      step,
      observer,
      own,
      isNew,
      page: data.shared[page],
      labels: data.shared[labels],
      deeds: data.shared[track.deeds[step]],
      total,
      decisions: decisions.get(step) ?? [],
      decision: decisions.get(step)?.find((decision) => decision.role === role),
    }));
  }

  part(box, selector) {
    return document.querySelector(`#${box}-${this.name} ${selector}`);
  }

  paint(canvas, frame) {
    const { size, tile, columns, strips, frames } = this.data.sprites;
    canvas.width = canvas.height = size;
    const pen = canvas.getContext("2d");
    frames[frame].forEach((strip, y) => {
      strips[strip].forEach((number, x) => {
        const [left, top] = [(number % columns) * tile, Math.floor(number / columns) * tile];
        pen.drawImage(this.atlas, left, top, tile, tile, x * tile, y * tile, tile, tile);
      });
    });
    return canvas;
  }

  // What holds for the whole episode. Each event is a button that calls `onStep`.
  introduce(onStep) {
    const { role } = this.row;
    const outcome = role === this.role ? words(this.row.outcome) : `${words(this.row.outcome)} for ${role}`;
    const earned = this.scored ? `return ${signed(this.steps.at(-1).total)} for ${this.role}` : "no return";
    this.part("side", ".result").textContent = `${outcome}, ${earned}, at step ${this.steps.length - 1}`;
    this.part("side", ".ending").textContent = this.ending;
    this.part("side", ".who").textContent = `What ${this.role} sees`;
    const lines = [...this.events].map(([step, text]) => {
      const button = Object.assign(element("button", `step ${step}`), { onclick: () => onStep(step) });
      return element("li", button, ` ${text}`);
    });
    this.part("words", ".story").replaceChildren(...lines);
  }

  show(step, label) {
    const now = this.steps[Math.min(step, this.steps.length - 1)];
    this.paint(this.part("side", ".observer"), now.observer);
    this.paint(this.part("side", ".own"), now.own);
    for (const part of [".page-title", ".page"]) this.part("words", part).hidden = now.page == null;
    this.part("words", ".page-title").textContent = `What ${this.role} reads at step ${now.step}`;
    this.part("words", ".page").textContent = now.page ?? "";
    const events = this.events.has(now.step) ? ` Just now: ${this.events.get(now.step)}` : "";
    const ended = now.deeds.length ? [] : [`Ended at step ${now.step}: ${words(this.row.outcome)}.`];
    const lines = [
      element("b", `${this.name.toUpperCase()}, step ${now.step}.${events}`),
      ...ended,
      ...now.deeds.map(([role, deed]) => this.told(role, deed, now.decisions.find((made) => made.role === role))),
      `${label ? this.truth(label, now.labels[label]) : ""}${this.scored ? `${this.role}'s return so far: ${signed(now.total)}.` : ""}`,
    ];
    this.part("now", "").replaceChildren(...lines.map((line) => element("p", line)));
    this.quote(this.steps.slice(0, step + 1).findLast((then) => then.decision)?.decision);
  }

  truth(label, value) {
    const { meaning, options } = this.data.meanings[label] ?? {};
    const said = `For ${this.role}, "${label}" is ${options?.[value] ?? value}`;
    if (!meaning) return `${said}. `;
    if (typeof value !== "boolean") return `${said}: that is ${meaning}. `;
    return `${said}: ${value ? "" : "it is not the case that "}${meaning}. `;
  }

  option(decision, choice) {
    return this.data.shared[decision.question]?.options[choice] ?? `option ${choice}`;
  }

  told(role, deed, decision) {
    if (!decision) return deed === null ? `${role} waits for its turn.` : `${role}'s move: ${deed}.`;
    const { choice, label, edited, margin, reading, fault } = decision;
    const question = this.data.shared[decision.question];
    const taken = `"${this.option(decision, choice)}"`;
    const answer = fault ? `gives no answer (${fault}). The world goes on as for ${taken}` : `answers ${taken}`;
    const said = [
      `${role} is asked ${question ? `"${question.text}"` : "to choose,"} and ${answer}.`,
      label !== null && `The expert would answer "${this.option(decision, Number(label))}".`,
      edited && "Edited.",
      margin != null && `Margin ${signed(margin)}${question ? ` for ${question.options.at(-1)}` : ""}.`,
      reading != null && `Probe ${signed(reading)}.`,
    ];
    return said.filter(Boolean).join(" ");
  }

  // Between two questions, the latest one stays up.
  quote(decision) {
    const put = (kind, title, text) => {
      this.part("words", `.${kind}-title`).textContent = title;
      Object.assign(this.part("words", `.${kind}`), { textContent: text ?? "", hidden: text == null });
    };
    // A model keeps its latest views, and skips each that repeats the one before.
    const views = decision?.frames ? this.steps.slice(0, decision.step + 1).filter((then) => then.isNew) : [];
    const frames = views.slice(-decision?.frames).map(({ own, step }, number) =>
      element("figure", this.paint(element("canvas"), own), element("figcaption", `frame ${number + 1}, from step ${step}`)),
    );
    this.part("words", ".frames").replaceChildren(...frames);
    const reasoning = this.data.shared[decision?.reasoning];
    put("reasoning", reasoning == null ? "" : "What it wrote before it answered", reasoning);
    if (!decision) {
      const recorded = this.role === this.row.role || this.steps.some((then) => then.decision);
      put("prompt", recorded ? `${this.role} has not been asked anything yet.` : `Of ${this.role}, the run keeps only the moves.`);
      put("reply", "");
      return;
    }
    const question = this.data.shared[decision.question];
    if (decision.prompt != null) put("prompt", `Prompt at step ${decision.step}`, this.data.shared[decision.prompt]);
    else {
      const title = `The world's question at step ${decision.step} (this agent kept no prompt)`;
      put("prompt", title, question && `${question.briefing}\n\n${question.text}`.trim());
    }
    const chosen = this.option(decision, decision.choice);
    if (decision.reply == null) put("reply", "Option taken (no text was written)", chosen);
    else put("reply", decision.fault ? `No answer: ${decision.fault}` : `Reply, read as ${chosen}`, decision.reply);
  }
}
