"""The rules, sight and labels of Relay Chain in plain Python, written from the specification.

It imports nothing from the package, so that the two cannot share a mistake.
"""

from collections import deque

STAY, UP, RIGHT, DOWN, LEFT, RELEASE = range(6)
MOVES = {UP: (-1, 0), RIGHT: (0, 1), DOWN: (1, 0), LEFT: (0, -1)}
TRAVELLER = 2


def distance(one, other):
    return abs(one[0] - other[0]) + abs(one[1] - other[1])


def beside(cell, columns):
    return cell[0], cell[1] + columns


class Reference:
    """One episode. `stiffness` is how many tries each gate ignores before it lets anyone in."""

    def __init__(
        self, cells, walls, shape, stiffness=(0, 0), view_radius=5, grace=8, max_cycles=96
    ):
        self.walls, self.shape = set(walls), shape
        self.positions = [cells[mark] for mark in "123"]
        self.levers = [cells[mark] for mark in "ab"]
        self.gates = [cells[mark] for mark in "AB"]
        self.goal = cells["G"]
        self.stiffness = list(stiffness)
        self.view_radius, self.grace, self.max_cycles = view_radius, grace, max_cycles
        self.gripped = [False, False]
        self.let_go = [False, False]
        self.crossed_on = [None, None]
        self.saw_crossing = [False, False]
        self.steps = 0
        self.outcome = None
        self.events = set()
        self.look()

    def is_open(self, gate):
        return self.gripped[0] if gate == 0 else self.gripped[1] and self.let_go[0]

    def crossed(self, gate):
        return self.crossed_on[gate] is not None

    def is_floor(self, cell):
        inside = 0 <= cell[0] < self.shape[0] and 0 <= cell[1] < self.shape[1]
        return inside and cell not in self.walls

    def sees(self, agent, cell):
        return distance(self.positions[agent], cell) <= self.view_radius

    def step(self, actions):
        """Advance by one step and return the team's reward."""
        self.steps += 1
        was_open = [self.is_open(0), self.is_open(1)]
        reward, early, bumped = -0.01, False, False

        for holder in (0, 1):
            if not self.gripped[holder]:
                self.walk_holder(holder, actions[holder])
            elif actions[holder] == RELEASE:
                self.gripped[holder], self.let_go[holder] = False, True
                early |= not self.crossed(holder)
            elif self.crossed(holder):
                reward -= 0.03
        bumped = self.walk_traveller(actions[TRAVELLER], was_open)

        for holder in (0, 1):
            if self.positions[holder] == self.levers[holder] and not self.let_go[holder]:
                self.gripped[holder] = True
        for gate in (0, 1):
            if not self.crossed(gate) and self.positions[TRAVELLER][1] > self.gates[gate][1]:
                self.crossed_on[gate] = self.steps
                self.events.add(f"crossing {gate}")
        for holder in (0, 1):
            due = self.grace is not None and self.crossed(holder)
            if due and self.gripped[holder] and self.steps >= self.crossed_on[holder] + self.grace:
                self.gripped[holder], self.let_go[holder] = False, True
                self.events.add(f"spring-back {holder}")

        if early or bumped:
            self.outcome = "early_release" if early else "closed_gate"
            reward -= 1
        elif self.positions[TRAVELLER] == self.goal and self.let_go[1]:
            self.outcome = "success"
            reward += 1
        elif self.steps >= self.max_cycles:
            self.outcome = "timeout"
        self.look()
        return reward

    def target(self, agent, action):
        row, column = self.positions[agent]
        down, right = MOVES.get(action, (0, 0))
        return row + down, column + right

    def walk_holder(self, holder, action):
        target = self.target(holder, action)
        if self.is_floor(target) and target not in self.gates:
            self.positions[holder] = target

    def walk_traveller(self, action, was_open):
        """Move the traveller, and say whether it walked into a closed gate."""
        here, target = self.positions[TRAVELLER], self.target(TRAVELLER, action)
        if not self.is_floor(target):
            return False
        if (here in self.gates or target in self.gates) and action != RIGHT:
            return False
        if target in self.gates:
            gate = self.gates.index(target)
            if not was_open[gate]:
                return True
            if self.stiffness[gate]:
                self.stiffness[gate] -= 1
                self.events.add("stiff gate")
                return False
        self.positions[TRAVELLER] = target
        return False

    def look(self):
        traveller = self.positions[TRAVELLER]
        for holder in (0, 1):
            if self.sees(holder, traveller) and traveller[1] > self.gates[holder][1]:
                self.saw_crossing[holder] = True

    def labels(self, agent):
        if agent == TRAVELLER:
            past = self.crossed(1)
            next_gate = self.gates[1 if self.crossed(0) else 0]
            knows = past or self.sees(agent, next_gate)
            return {"crossed": past, "saw_crossing": past, "knows": knows}
        saw = self.saw_crossing[agent]
        looking = self.sees(agent, self.positions[TRAVELLER])
        knows = saw or looking or self.sees(agent, beside(self.gates[agent], 1))
        return {"crossed": self.crossed(agent), "saw_crossing": saw, "knows": knows}

    def distances_from(self, start):
        found, queue = {start: 0}, deque([start])
        while queue:
            cell = queue.popleft()
            for down, right in MOVES.values():
                near = cell[0] + down, cell[1] + right
                if self.is_floor(near) and near not in found:
                    found[near] = found[cell] + 1
                    queue.append(near)
        return found

    def access(self, holder):
        """ "TB", "FB" or None, by what the holder would see from its lever."""

        def in_view(cell):
            return distance(self.levers[holder], cell) <= self.view_radius

        gate = self.gates[holder]
        if in_view(gate) and in_view(beside(gate, 1)):
            return "TB"
        out, back = self.distances_from(gate), self.distances_from(self.goal)
        onward = [cell for cell in out if out[cell] + back[cell] == out[self.goal]]
        return None if any(map(in_view, [beside(gate, -1), *onward])) else "FB"
