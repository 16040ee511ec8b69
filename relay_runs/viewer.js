// The replay viewer's controls. Text from a run only ever enters the page as text nodes.
//
// Its data:
//   sprites   frames as strips of tiles, and the tiles in one PNG
//   shared    values that repeat (labels, questions, prompts, sentences), found by number
//   tracks    one for each distinct course of an episode: its `deeds` by step, its `events`, and for
//             each role [observer's frame, own frame, labels, own view is new, return so far], and in
//             a world of words the view as text
//   episodes  {name, roles, rows}; a row has its condition, role, outcome, track and decisions
//   wanted    the episodes that were asked for by name
//   titles    what the page calls some conditions
//   index     all the run's episodes: their `names`, the `kinds` [outcome, group] that occur, and for
//             each of the `conditions` every episode's kind, counted from 1

(() => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("replays").textContent);
  const { names, kinds } = data.index;
  const kindsUnder = new Map(data.index.conditions);
  const embedded = new Map(data.episodes.map((episode) => [episode.name, episode]));
  const distinct = (values) => [...new Set(values)].filter((value) => value !== null);
  const timeline = new Timeline(byId("timeline"), (step) => jump(step));
  const atlas = new Image();
  const MENUS = ["episode", "a", "b", "outcome", "group", "role", "label"];
  let sides = [];
  let wanted = 0; // the step asked for, which a shorter episode does not forget
  let step = 0;
  let last = 0;
  let parting = null;
  let timer = null;

  // Fills a menu with [value, text] pairs, and keeps `chosen` if it is among them.
  function offer(id, pairs, chosen) {
    const menu = byId(id);
    menu.replaceChildren(...pairs.map(([value, text]) => new Option(text, value)));
    if (pairs.some(([value]) => value === chosen)) menu.value = chosen;
  }
  const plain = (values) => values.map((value) => [value, value]);
  const state = () => Object.fromEntries(MENUS.map((id) => [id, byId(id).value]));
  const quoted = (name) => (/^[\w./-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`);
  const titles = new Map(Object.entries(data.titles));
  const titled = (condition) => titles.get(condition) ?? condition;

  // The page lies in its run's folder, so its own address names that from anywhere.
  function command(episodes) {
    const path = location.protocol === "file:" && decodeURIComponent(new URL(".", location).pathname);
    const folder = path ? quoted(path.replace(/^\/(?=\w:)/, "")) : "FOLDER";
    return `relay report ${folder} --episode ${distinct([...episodes, ...data.wanted]).map(quoted).join(" ")}`;
  }

  // Why the page cannot show what a link names.
  function missing({ episode, a, b }) {
    const unknown = [a, b].find((name) => name && !kindsUnder.has(name));
    if (unknown) return `This run has no condition ${quoted(unknown)}. `;
    if (!episode || embedded.has(episode)) return "";
    if (!names.includes(episode)) return `This run has no episode ${quoted(episode)}. `;
    return `This page lacks ${episode}. To add it, run this and reload: ${command([episode])} \n`;
  }

  function filter(asked) {
    const { a, b, outcome, group } = state();
    const conditions = distinct([a, b || null]);
    const fits = [false, ...kinds.map((kind) => ["", kind[0]].includes(outcome) && ["", kind[1]].includes(group))];
    const matches = new Set(names.filter((_, i) => conditions.some((name) => fits[kindsUnder.get(name)[i]])));
    const shown = data.episodes.filter((episode) => matches.has(episode.name));
    const pairs = shown.map(({ name, rows }) => {
      const ends = conditions.map((own) => rows.find((row) => row.condition === own)?.outcome ?? "not played");
      return [name, `${name}: ${ends.map(words).join(" / ")}`];
    });
    // A named episode is never exchanged for another.
    const lacking = asked.episode && !embedded.has(asked.episode);
    if (asked.named && !pairs.some(([name]) => name === asked.episode)) {
      pairs.unshift([asked.episode, `${asked.episode}: ${lacking ? "not on this page" : "outside the filter"}`]);
    }
    offer("episode", pairs, asked.episode);
    const others = [...matches].filter((name) => !embedded.has(name));
    byId("matches").textContent =
      (asked.named ? missing(asked) : "") +
      (matches.size
        ? `Matching episodes: ${matches.size}${others.length ? `, of which this page holds ${shown.length}` : ""}.`
        : "No episode of this run matches under these conditions.");
    byId("others").hidden = !others.length;
    byId("others").firstChild.textContent = `The other ${others.length}, in a command that adds them. Keep those that you want.`;
    byId("others").lastChild.textContent = command(others);
    load(asked);
  }

  // With no `step` asked for, it opens where the two sides part.
  function load(asked) {
    const episode = embedded.get(byId("episode").value);
    const roles = episode?.roles ?? [];
    byId("stage").hidden = !episode;
    offer("role", plain(roles), asked.role);
    byId("role").parentNode.hidden = roles.length < 2;
    sides = ["a", "b"].flatMap((name) => {
      const row = episode?.rows.find((own) => own.condition === byId(name).value);
      const parts = `#side-${name} .views, #side-${name} .ending, #now-${name}, #words-${name}`;
      for (const part of document.querySelectorAll(parts)) part.hidden = !row;
      byId(`side-${name}`).querySelector(".name").textContent = `${name.toUpperCase()}: ${titled(byId(name).value)}`;
      byId(`side-${name}`).querySelector(".result").textContent = "This condition did not play it.";
      return row ? new Side(data, atlas, name, row, byId("role").value) : [];
    });
    for (const side of sides) side.introduce(jump);
    const labels = Object.keys(sides[0]?.steps[0].labels ?? {});
    offer("label", plain(labels), [asked.label, ...data.labels].find((name) => labels.includes(name)));
    byId("label").parentNode.hidden = !labels.length;
    last = Math.max(0, ...sides.map((side) => side.steps.length - 1));
    byId("step").max = last;
    const differs = (now) => now.deeds !== sides[1].steps[now.step]?.deeds;
    parting = sides.length === 2 ? (sides[0].steps.find(differs)?.step ?? null) : null;
    byId("part").hidden = sides.length < 2;
    byId("part").disabled = parting === null;
    byId("part").textContent = parting === null ? "Same actions throughout" : `They part at step ${parting}`;
    wanted = Number.isInteger(asked.step) ? asked.step : (parting ?? 0);
    redraw();
  }

  function redraw() {
    timeline.draw(sides, last, byId("label").value, parting);
    show();
  }

  function show() {
    step = Math.max(0, Math.min(last, wanted));
    byId("step").value = step;
    byId("clock").textContent = `step ${step} of ${last}`;
    timeline.point(step);
    for (const side of sides) side.show(step, byId("label").value);
  }

  function seek(to) {
    wanted = Math.max(0, Math.min(last, to));
    show();
  }

  // Browsers allow few changes of the address a second, so it follows only what the reader does.
  function rest() {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
    const address = new URL(location);
    address.hash = new URLSearchParams([...Object.entries(state()).filter(([, value]) => value), ["step", step]]);
    if (address.href !== location.href) history.replaceState(null, "", address);
  }

  function toggle() {
    if (timer !== null) return rest();
    if (step === last) seek(0);
    byId("play").textContent = "Pause";
    timer = setInterval(() => (step < last ? seek(step + 1) : rest()), 400);
  }

  function jump(to) {
    seek(to);
    rest();
  }

  function turn(by) {
    const menu = byId("episode");
    if (menu.length) menu.selectedIndex = (menu.selectedIndex + by + menu.length) % menu.length;
    filter(state());
    rest();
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
    const { top, bottom } = byId("viewer").getBoundingClientRect();
    const presses = event.key === " " && event.target.matches("select, button, summary, video");
    if (!act || presses || event.ctrlKey || event.metaKey || event.altKey) return;
    if (top > innerHeight || bottom < 0) return;
    event.preventDefault();
    act();
  }

  function followAddress() {
    const asked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    const conditions = [...kindsUnder.keys()].map((name) => [name, titled(name)]);
    offer("a", conditions, asked.a ?? data.pair[0]);
    offer("b", conditions.length > 1 ? conditions : [], asked.b ?? data.pair[1]);
    byId("b").parentNode.hidden = byId("side-b").hidden = byId("shapes").hidden = conditions.length < 2;
    ["outcome", "group"].forEach((id, place) => {
      const values = distinct(kinds.map((kind) => kind[place]));
      offer(id, [["", "any"], ...values.map((value) => [value, words(value)])], asked[id]);
      byId(id).parentNode.hidden = values.length < 2;
    });
    filter({ ...asked, step: parseInt(asked.step), named: Boolean(asked.episode) });
    if (asked.episode) byId("viewer").scrollIntoView();
  }

  function start() {
    for (const id of MENUS.slice(1)) {
      byId(id).onchange = () => {
        filter({ ...state(), step: wanted });
        rest();
      };
    }
    byId("episode").onchange = () => turn(0);
    byId("step").oninput = (event) => jump(Number(event.target.value));
    byId("back").onclick = KEYS.get("arrowleft");
    byId("forward").onclick = KEYS.get("arrowright");
    byId("part").onclick = KEYS.get("d");
    byId("play").onclick = toggle;
    addEventListener("keydown", onKey);
    addEventListener("resize", redraw);
    addEventListener("hashchange", followAddress);
    followAddress();
    byId("viewer").dataset.ready = "true";
  }

  atlas.onload = start;
  atlas.src = `data:${data.sprites.type};base64,${data.sprites.atlas}`;
})();
