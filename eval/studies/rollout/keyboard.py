"""`relay play`: a person takes a role with the keyboard."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

import numpy as np

import agents
from agents import NO_EDIT, Abilities, Agent, Decision, Request, Site
from agents.protocol import abilities_of
from eval.core.episodes import episodes_of, stored_with_world
from eval.core.folders import open_folder
from eval.core.teams import cast, load_team
from eval.report.replay import picture, replayed
from eval.studies.rollout.options import Play
from relay_env import Episode, InputError, View, keyboard
from relay_env.window import Window, captioned, has_display, page
from relay_runs.folder import Row, Run
from relay_runs.progress import say

NAME = "keyboard"
_SIZE, _TEXT_WIDTH, _FPS = 528, 400, 6


class _Stopped(Exception):
    """The person pressed Escape, or closed the window."""


class _Person:
    """An Agent like any other, so that it gets the same fog and leaves the same rows."""

    def __init__(self, role: str, control: str, slow_partners: bool) -> None:
        self.role, self._slow_partners = role, slow_partners
        self.abilities = Abilities(control, margins=False, text=True)
        self.sites: Mapping[str, Site] = {}
        self.heading = ""
        self.window = Window(f"relay play: {role}", _FPS)
        self._unshown: View | None = None
        self._step = -1

    def start(self, role: str) -> None:
        self._unshown, self._step = None, -1

    def observe(self, memories: Sequence[View | None], observations: Sequence[View]) -> list[View]:
        if self._unshown is not None:  # nothing was asked in the last step
            self._show(self._unshown, ["Nothing to decide yet."], paced=True)
            self._key((), wait=False)  # so that an early press answers no later question
        [self._unshown] = observations
        self._step += 1
        return list(observations)

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        [request] = requests
        view, question, self._unshown = request.memory, request.question, None
        keys = keyboard.bindings(question.options, request.allowed)
        told = [question.briefing, question.text]
        legend = keyboard.legend(question.options, request.allowed)
        self._show(view, [*told, legend, "Escape stops."])
        choice = keys[self._key(list(keys))]
        if self._slow_partners:
            self._show(view, [*told, "Your partners are thinking."])
        return [Decision.certain(choice, question)]

    def review(self, episode: Episode, row: Row) -> None:
        """Lifts the fog on the episode's end."""
        *_, end = replayed(episode, row)
        result = f"{row['outcome'].replace('_', ' ').capitalize()}: return {row['return']:+.2f}."
        self._step = end.step
        say(f"{episode.name}: {result}")
        whole = end.world.view(self.role, fog=False)
        self._show(whole, [result, "Enter goes on. Escape stops."], caption="Observer's view")
        self._key([keyboard.RETURN])

    def _show(self, view: View, text: list[str], paced: bool = False, caption: str = "") -> None:
        frame = captioned(picture(view, _SIZE), caption or f"What {self.role} sees")
        beside = page([f"{self.heading}, step {self._step}", *text], _TEXT_WIDTH, len(frame))
        self.window.show(np.hstack([frame, beside]), paced)

    def _key(self, wanted: Sequence[int], wait: bool = True) -> int:
        if (key := keyboard.next_key(wanted, wait)) == keyboard.ESCAPE:
            raise _Stopped
        return key or 0


def play(options: Play) -> Run | None:
    """The run, if episodes were recorded. An episode that is stopped halfway leaves no row."""
    config = stored_with_world(options)
    role, episodes = config["role"], episodes_of(config, options.episodes)
    if any(argument.startswith(f"{role}=") for argument in options.agent):
        raise InputError(f"--agent names an agent for {role}, which you play; change --role")
    config["agent"] = names = {**cast(options.agent, config, everyone=True), role: NAME}
    if not has_display():
        raise InputError("there is no display for the window; use a desktop, or ssh -X")
    others = {other: name for other, name in names.items() if other != role}
    partners = load_team(others, options.vlm, options.run, config=config)
    slow = any(abilities_of(agent).pictures for agent in partners.values())
    person = _Person(role, "decision" if options.decisions else "primitive", slow)
    with closing(person.window):
        if not (options.out or options.wandb):
            _play_episodes(person, partners, episodes, None)
            return None
        with open_folder("play", options.run, config, partners) as run:
            _play_episodes(person, partners, episodes_of(run.options, options.episodes), run)
    return run if next(run.rows(), None) else None


def _play_episodes(
    person: _Person, partners: Mapping[str, Agent], episodes: Sequence[Episode], run: Run | None
) -> None:
    team = {**partners, person.role: person}
    done = {row["episode"] for row in run.rows()} if run else set()
    with suppress(_Stopped):
        for number, episode in enumerate(episodes, 1):
            if episode.name not in done:
                person.heading = f"Episode {number} of {len(episodes)}"
                [row] = agents.run(team, [episode], [NO_EDIT], role=person.role)
                if run:
                    run.append([row])
                person.review(episode, row)
