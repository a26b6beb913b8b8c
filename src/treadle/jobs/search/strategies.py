"""The methods that learn from the scores of sampled paths. They know nothing of networks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from treadle.errors import UserError
from treadle.jobs.search.supernet import Path, Preferences

GENERATIONS = 6
TRIES_FOR_A_FIT = 200
SNG_POPULATION = 8
# The sum of SNG's step sizes over a search, however many rounds it has.
SNG_TRAVEL = 6.0
ROUNDS_PER_PRUNING = 3


class Strategy(ABC):
    """Over `rounds` rounds it proposes paths and is told their scores. `state` holds all that it has learnt.

    One that is `interleaved` does so while the supernet trains, and the others once it is trained.
    """

    interleaved: bool
    rounds: int

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.state: dict[str, Any] = {}
        self.reset()

    @abstractmethod
    def reset(self) -> None: ...

    def training_path(self, rng: Generator) -> Path:
        return tuple(rng.integers(self.sizes).tolist())

    @abstractmethod
    def propose(self, rng: Generator) -> list[Path]: ...

    @abstractmethod
    def observe(self, paths: list[Path], scores: list[float]) -> None:
        """Learn from the paths' scores. Higher scores are better."""

    @abstractmethod
    def preferences(self) -> Preferences: ...


class RandomSearch(Strategy):
    """The baseline: the best of uniformly drawn paths. `excess` says how far one is over budget, or 0."""

    interleaved = False
    rounds = GENERATIONS

    def __init__(self, sizes: Sequence[int], candidates: int, excess: Callable[[Path], float]) -> None:
        self._population, self._excess = math.ceil(candidates / self.rounds), excess
        super().__init__(sizes)

    def reset(self) -> None:
        # Looking for a first path now refuses an impossible budget before any training.
        self.state = {"ranked": [], "start": list(self._within_budget(np.random.default_rng(0), None))}

    def propose(self, rng: Generator) -> list[Path]:
        seen, paths = {tuple(path) for _, path in self.state["ranked"]}, []
        for _ in range(self._population * 20):
            if (path := self._within_budget(rng, self._candidate(rng))) not in seen:
                seen.add(path)
                paths.append(path)
            if len(paths) == self._population:
                break
        return paths

    def _candidate(self, rng: Generator) -> Path:
        return self.training_path(rng)

    def _within_budget(self, rng: Generator, start: Path | None) -> Path:
        """Return the path with decisions redrawn, keeping each change that does not add to its excess, until it
        fits.
        """
        path = start or self.training_path(rng)
        excess = self._excess(path)
        for _ in range(TRIES_FOR_A_FIT * len(self.sizes)):
            if excess == 0:
                return path
            index = int(rng.integers(len(path)))
            changed = (*path[:index], int(rng.integers(self.sizes[index])), *path[index + 1 :])
            if (less := self._excess(changed)) <= excess:
                path, excess = changed, less
        raise UserError(
            f"No network fits: the nearest is {excess:.0%} over. Raise --max-flops or --max-params, or lower "
            "--cells or --channels."
        )

    def observe(self, paths: list[Path], scores: list[float]) -> None:
        scored = [[score, list(path)] for score, path in zip(scores, paths, strict=True)]
        self.state["ranked"] = sorted(self.state["ranked"] + scored, key=lambda entry: -entry[0])

    def preferences(self) -> Preferences:
        best = self.state["ranked"][0][1] if self.state["ranked"] else self.state["start"]
        return [np.eye(size)[choice] for size, choice in zip(self.sizes, best, strict=True)]


class Evolution(RandomSearch):
    """Single path one-shot: each generation mutates and crosses the best paths so far."""

    def _candidate(self, rng: Generator) -> Path:
        parents = [path for _, path in self.state["ranked"][: max(2, self._population // 4)]]
        if not parents:
            return self.training_path(rng)
        mother, father = (parents[index] for index in rng.integers(len(parents), size=2))
        crosses = rng.random() < 0.5
        donor, share = (father, 0.5) if crosses else (self.training_path(rng), max(0.1, 2 / len(mother)))
        return tuple(np.where(rng.random(len(mother)) < share, donor, mother).tolist())


class NaturalGradient(Strategy):
    """SNG: each decision's distribution moves towards the best quarter of a sample, and away from the worst."""

    interleaved = True

    def __init__(self, sizes: Sequence[int], candidates: int) -> None:
        self.rounds = math.ceil(candidates / SNG_POPULATION)
        super().__init__(sizes)

    def reset(self) -> None:
        self.state = {"chances": [[1 / size] * size for size in self.sizes]}

    def training_path(self, rng: Generator) -> Path:
        return tuple(int(rng.choice(len(chances), p=chances)) for chances in self.state["chances"])

    def propose(self, rng: Generator) -> list[Path]:
        return [self.training_path(rng) for _ in range(SNG_POPULATION)]

    def observe(self, paths: list[Path], scores: list[float]) -> None:
        order, quarter = np.argsort(scores, kind="stable"), len(paths) // 4
        utilities = np.zeros(len(paths))
        utilities[order[-quarter:]], utilities[order[:quarter]] = 1 / (2 * quarter), -1 / (2 * quarter)
        step = min(0.5, SNG_TRAVEL / self.rounds)
        for index, chances in enumerate(self.preferences()):
            # For a categorical distribution the natural gradient is the sample less its expectation.
            moved = chances + step * utilities @ (np.eye(len(chances))[[path[index] for path in paths]] - chances)
            moved = moved.clip(min=0.1 / len(chances))  # No option is ever ruled out.
            self.state["chances"][index] = (moved / moved.sum()).tolist()

    def preferences(self) -> Preferences:
        return [np.array(chances) for chances in self.state["chances"]]


class Pruning(Strategy):
    """DDPNAS: each round tries every remaining option, and every third drops each decision's worst."""

    interleaved = True

    def __init__(self, sizes: Sequence[int], candidates: int) -> None:
        self.rounds = ROUNDS_PER_PRUNING * (max(sizes) - 1)
        self._repeats = max(1, round(candidates / (ROUNDS_PER_PRUNING * sum(range(2, max(sizes) + 1)))))
        super().__init__(sizes)

    def reset(self) -> None:
        self.state = {"round": 0, "left": [list(range(size)) for size in self.sizes]}
        self.state |= {"dropped": [[] for _ in self.sizes], "seen": []}

    def training_path(self, rng: Generator) -> Path:
        return tuple(left[rng.integers(len(left))] for left in self.state["left"])

    def propose(self, rng: Generator) -> list[Path]:
        count = self._repeats * max(map(len, self.state["left"]))
        columns = [rng.permutation(np.resize(rng.permutation(left), count)).tolist() for left in self.state["left"]]
        return list(zip(*columns, strict=True))

    def observe(self, paths: list[Path], scores: list[float]) -> None:
        # Scores rise as the supernet trains, so each counts against its own round's mean.
        self.state["seen"] += [
            [score - sum(scores) / len(scores), list(p)] for score, p in zip(scores, paths, strict=True)
        ]
        self.state["round"] += 1
        if self.state["round"] % ROUNDS_PER_PRUNING == 0:
            for index, left in enumerate(self.state["left"]):
                if len(left) > 1:
                    left.remove(worst := self._worst_first(index)[0])
                    self.state["dropped"][index].append(worst)

    def _worst_first(self, index: int) -> list[int]:
        def merit(option: int) -> float:
            gains = [gain for gain, path in self.state["seen"] if path[index] == option]
            return sum(gains) / max(1, len(gains))

        return sorted(self.state["left"][index], key=merit)

    def preferences(self) -> Preferences:
        """Give an option's rank: by merit among those left, and below them by how long it lasted."""
        orders = [dropped + self._worst_first(index) for index, dropped in enumerate(self.state["dropped"])]
        return [np.argsort(order) / len(order) for order in orders]
