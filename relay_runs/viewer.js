// The replay viewer. Text from a run only ever enters the page as text nodes.
//
// Its data:
//   sprites   frames as strips of tiles, and the tiles in one PNG
//   shared    values that repeat (labels, questions, prompts, action names), found by number
//   tracks    one for each distinct course of an episode: its `joints` (actions by step), its
//             running `returns`, and for each role [observer's frame, own frame, labels, action]
//   episodes  {name, rows}; a row has its condition, outcome, group, track and decisions
//   groups    how many rows the whole run has for each condition, outcome and group

(() => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("replays").textContent);
  const words = (name) => String(name).replaceAll("_", " ");
  const distinct = (values) => [...new Set(values)].filter((one) => one !== null);
  const timeline = new Timeline(byId("timeline"), (step) => seek(step));
  const atlas = new Image();
  let sides = [];
  let step = 0;
  let last = 0;
  let parting = null;
  let timer = null;

  // Fills a menu with [value, text] pairs, and keeps `wanted` chosen if it is among them.
  function offer(id, pairs, wanted = byId(id).value) {
    const menu = byId(id);
    menu.replaceChildren(...pairs.map(([value, text]) => new Option(text, value)));
    if (pairs.some(([value]) => value === wanted)) menu.value = wanted;
  }
  const plain = (names) => names.map((name) => [name, name]);

  const conditions = () => distinct([byId("a").value, byId("b").value || null]);
  const passes = (one) =>
    conditions().includes(one.condition) &&
    ["outcome", "group"].every((id) => ["", one[id]].includes(byId(id).value));

  function filter(wanted) {
    const shown = data.episodes.filter((episode) => episode.rows.some(passes));
    const pairs = shown.map(({ name, rows }) => {
      const ends = conditions().map((one) => rows.find((row) => row.condition === one)?.outcome ?? "no row");
      return [name, `${name}: ${ends.map(words).join(" / ")}`];
    });
    offer("episode", pairs, wanted);
    const groups = data.groups.filter(passes);
    const total = groups.reduce((sum, group) => sum + group.count, 0);
    const here = shown.flatMap((episode) => episode.rows.filter(passes)).length;
    const others = distinct(groups.flatMap((group) => group.others)).slice(0, 4);
    byId("matches").textContent = !total
      ? "No episode of this run matches under these conditions."
      : here === total
        ? `Matching episodes: ${shown.length}.`
        : `This page holds ${here} of the ${total} matching rows. Among the others: ${others.join(", ")}.`;
    load();
  }

  function sideOf(name, row, role) {
    const track = data.tracks[row.track];
    const decisions = new Map(row.decisions.filter((one) => one.role === role).map((one) => [one.step, one]));
    const steps = track.roles[role].map(([observer, own, labels, action], number) => ({
      observer,
      own,
      labels: data.shared[labels],
      action: data.shared[action],
      total: track.returns[number],
      decision: decisions.get(number),
    }));
    return { name, row, steps, joints: track.joints };
  }

  function load() {
    pause();
    const episode = data.episodes.find((one) => one.name === byId("episode").value);
    const rows = ["a", "b"].map((id) => episode?.rows.find((row) => row.condition === byId(id).value));
    const roles = episode?.roles ?? [];
    offer("role", plain(roles));
    byId("role").parentNode.hidden = roles.length < 2;
    sides = ["a", "b"].flatMap((name, i) => (rows[i] ? sideOf(name, rows[i], byId("role").value) : []));
    const labels = Object.keys(sides[0]?.steps[0].labels ?? {});
    offer("label", plain(labels), byId("label").value || data.labels.find((one) => labels.includes(one)));
    byId("label").parentNode.hidden = !labels.length;
    ["a", "b"].forEach((name, i) => {
      const row = rows[i];
      const box = byId(`side-${name}`);
      box.querySelector(".result").textContent = row
        ? `${words(row.outcome)}, return ${signed(row.return)}, ${data.tracks[row.track].joints.length} steps`
        : "No row to show.";
      box.querySelector(".who").textContent = `What ${byId("role").value} sees`;
      box.querySelector(".views").hidden = box.querySelector(".now").hidden = !row;
      byId(`words-${name}`).hidden = !row;
    });
    last = Math.max(0, ...sides.map((side) => side.steps.length - 1));
    byId("step").max = last;
    const differs = (joint, number) => String(joint) !== String(sides[1].joints[number]);
    const first = sides.length === 2 ? sides[0].joints.findIndex(differs) : -1;
    parting = first < 0 ? null : first;
    byId("part").hidden = sides.length < 2;
    byId("part").disabled = parting === null;
    byId("part").textContent = parting === null ? "Same actions throughout" : `They part at step ${parting}`;
    step = parting ?? 0;
    redraw();
  }

  function redraw() {
    timeline.draw(sides, last, byId("label").value, parting);
    seek(step);
  }

  function paint(canvas, frame) {
    const { size, tile, columns, strips, frames } = data.sprites;
    canvas.width = canvas.height = size;
    const pen = canvas.getContext("2d");
    frames[frame].forEach((strip, y) => {
      strips[strip].forEach((number, x) => {
        const [left, top] = [(number % columns) * tile, Math.floor(number / columns) * tile];
        pen.drawImage(atlas, left, top, tile, tile, x * tile, y * tile, tile, tile);
      });
    });
  }

  const optionOf = (decision, choice) => data.shared[decision.question]?.options[choice] ?? `option ${choice}`;

  function describe(side, now) {
    const { decision, action, total, labels } = now;
    const parts = [];
    if (action === null) parts.push(`Ended: ${words(side.row.outcome)}.`);
    else if (decision?.label == null) parts.push(action ? `Action: ${action}.` : "Nothing to choose.");
    else {
      const [said, right] = [decision.choice, Number(decision.label)].map((one) => optionOf(decision, one));
      parts.push(`Answers ${said}; the correct answer is ${right}.`);
    }
    if (decision?.edited) parts.push("Edited.");
    if (decision?.margin != null) {
      const toward = data.shared[decision.question]?.options.at(-1);
      parts.push(`Margin ${signed(decision.margin)}${toward ? ` for ${toward}` : ""}.`);
    }
    if (decision?.reading != null) parts.push(`Probe ${signed(decision.reading)}.`);
    const label = byId("label").value;
    if (label) parts.push(`${label}: ${labels[label]}.`);
    parts.push(`Return so far ${signed(total)}.`);
    return parts.join(" ");
  }

  // Between two questions, the latest one stays up.
  function quote(side) {
    const box = byId(`words-${side.name}`);
    const decision = side.steps.slice(0, step + 1).findLast((one) => one.decision)?.decision;
    const put = (kind, title, text) => {
      const [heading, body] = [box.querySelector(`.${kind}-title`), box.querySelector(`.${kind}`)];
      heading.textContent = title;
      body.textContent = text ?? "";
      body.hidden = text == null;
    };
    if (!decision) {
      put("prompt", "Nothing has been asked yet.");
      put("reply", "");
      return;
    }
    if (decision.prompt != null) put("prompt", `Prompt at step ${decision.step}`, data.shared[decision.prompt]);
    else {
      const title = `The world's question at step ${decision.step} (the row holds no prompt)`;
      put("prompt", title, data.shared[decision.question]?.text);
    }
    const chosen = optionOf(decision, decision.choice);
    if (decision.reply == null) put("reply", "Option taken (no text was written)", chosen);
    else put("reply", decision.parsed ? `Reply, read as ${chosen}` : `Reply, not parsed, so ${chosen}`, decision.reply);
  }

  function seek(wanted) {
    step = Math.max(0, Math.min(last, wanted));
    byId("step").value = step;
    byId("clock").textContent = `step ${step} of ${last}`;
    timeline.point(step);
    for (const side of sides) {
      const box = byId(`side-${side.name}`);
      const now = side.steps[Math.min(step, side.steps.length - 1)];
      paint(box.querySelector(".observer"), now.observer);
      paint(box.querySelector(".own"), now.own);
      box.querySelector(".now").textContent = describe(side, now);
      quote(side);
    }
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
  }

  function toggle() {
    if (timer !== null) return pause();
    if (step === last) seek(0);
    byId("play").textContent = "Pause";
    timer = setInterval(() => (step < last ? seek(step + 1) : pause()), 250);
  }

  function jump(to) {
    pause();
    seek(to);
  }

  function turn(by) {
    const menu = byId("episode");
    if (!menu.length) return;
    menu.selectedIndex = (menu.selectedIndex + by + menu.length) % menu.length;
    load();
  }

  const KEYS = new Map([
    ["arrowleft", () => jump(step - 1)],
    ["arrowright", () => jump(step + 1)],
    ["0", () => jump(0)],
    ["e", () => jump(last)],
    ["d", () => jump(parting ?? step)],
    ["p", toggle],
    [" ", toggle],
    ["[", () => turn(-1)],
    ["]", () => turn(1)],
  ]);

  // Keys keep their usual work while the viewer is out of sight, and Space does on any control.
  function onKey(event) {
    const act = KEYS.get(event.key.toLowerCase());
    const { top, bottom } = byId("stage").getBoundingClientRect();
    const taken = event.key === " " && event.target.matches("select, button, summary, video");
    if (!act || taken || event.ctrlKey || event.metaKey || event.altKey) return;
    if (top > innerHeight || bottom < 0) return;
    event.preventDefault();
    act();
  }

  function start() {
    const names = distinct(data.groups.map((group) => group.condition));
    offer("a", plain(names), data.pair[0]);
    offer("b", plain(names.length > 1 ? names : []), data.pair[1]);
    byId("side-b").hidden = byId("shapes").hidden = names.length < 2;
    for (const id of ["outcome", "group"]) {
      const values = distinct(data.groups.map((group) => group[id]));
      offer(id, [["", "any"], ...values.map((one) => [one, words(one)])]);
      byId(id).parentNode.hidden = !values.length;
    }
    for (const id of ["a", "b", "outcome", "group"]) byId(id).onchange = () => filter();
    byId("episode").onchange = byId("role").onchange = load;
    byId("label").onchange = redraw;
    byId("step").oninput = (event) => jump(Number(event.target.value));
    byId("back").onclick = KEYS.get("arrowleft");
    byId("forward").onclick = KEYS.get("arrowright");
    byId("part").onclick = KEYS.get("d");
    byId("play").onclick = toggle;
    addEventListener("keydown", onKey);
    addEventListener("resize", redraw);
    filter(data.episodes[0].name);
    byId("viewer").dataset.ready = "true";
  }

  atlas.onload = start;
  atlas.src = `data:${data.sprites.type};base64,${data.sprites.atlas}`;
})();
