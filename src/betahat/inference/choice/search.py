"""The search for the best terms of each number: forward, backward, or among all subsets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from betahat.estimate.solution import Solution, factorise, widened
from betahat.estimate.system import System
from betahat.frozen import frozen
from betahat.inference.choice import subset_kernels as kernels
from betahat.inference.choice.branching import FREE, NEXT, branch
from betahat.inference.choice.validation import HeldOut, Validation
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.cholesky import Cholesky, cholesky
from betahat.sources.progress import with_progress

_COLLINEAR = 1e-11  # of a column's length: far more than rotations leave of one that is a combination of others
_PERFECT = 1e-14  # of the response's length: below this residuals are rounding, and the smallest model wins
_STEPS = 10**7  # of arithmetic, roughly, between looks at the clock and the keyboard
_DOING = "Searching", "models"


class Found(NamedTuple):
    """Some of the candidate terms, and their score: the lower the better."""

    terms: tuple[int, ...]
    score: float


def simplest_best(models: Sequence[Found]) -> Found:
    """Return the model with the lowest score; of several that tie, the first."""
    least = min(each.score for each in models)
    return next(each for each in models if each.score <= least * (1 + 1e-14))


@frozen
class Search:
    """Candidate terms, with factors of their columns net of those that every model has. See `subset_kernels`."""

    widths: Indices
    needs: Mask
    """Whether the term of a row needs that of a column."""
    whole: Matrix
    """One factor, of all the rows."""
    growth: Vector
    floor: float
    training: Matrix
    """The factors that subsets are fitted on: `whole`, or one without each fold."""
    held: Matrix
    """Each fold's own factor, if there are folds."""
    smallest: int = 0
    """1 if a model without any of the terms would have nothing to estimate."""

    @staticmethod
    def by_penalty(
        solution: Solution, fixed: Indices, terms: Sequence[Indices], needs: Mask, penalty: float
    ) -> "Search":
        """Order subsets by n log RSS + penalty · rank. `fixed` and each of `terms` are columns of the layout."""
        system, response = solution.system, solution.roles.response
        columns = np.concatenate([fixed, *terms, [response]])
        whole = _factor(system, columns, len(fixed))[None]
        growth = np.exp(penalty / solution.nobs * np.arange(2 * whole.shape[2]))
        floor = (_PERFECT * system.lengths[response]) ** 2
        widths, smallest = np.array(list(map(len, terms)), dtype=np.int64), int(not (len(fixed) or system.absorbed))
        return Search(widths, needs, whole, growth, floor, whole, np.zeros((0, *whole.shape[1:])), smallest)

    @staticmethod
    def by_validation(
        validation: Validation, fixed: Indices, terms: Sequence[Indices], needs: Mask
    ) -> tuple["Search", HeldOut]:
        """Order subsets by their squared error on the held-out rows that the whole model can predict."""
        search = Search.by_penalty(validation.whole, fixed, terms, needs, 0.0)
        columns = np.concatenate([fixed, *terms, [validation.whole.roles.response]])
        systems = [fit.system for fit in validation.fits]
        net = (factorise(each, columns, len(fixed)).combinations[len(fixed) :] for each in systems)
        held_out = validation.held_out([widened(each, columns, len(systems[0].raw)) for each in net])
        training = np.array([_factor(each, columns, len(fixed)) for each in systems])
        held = np.array([_triangle(cholesky(each, np.zeros(len(each)))) for each in held_out.products])
        # A fold's held-out residuals are (I - H)⁻¹ times its fitted ones, so RSS is a bound unless rows are left out.
        growth = search.growth * np.array_equal(held_out.rows, validation.rows)
        return replace(search, training=training, held=held, growth=growth), held_out

    def stepwise(self, forward: bool) -> list[Found]:
        """Add or drop the best term at each step, to the end. Return the models from the smallest up."""
        count = len(self.widths)
        path = list(with_progress(self._steps(forward), lambda done: 2 * done / (count**2 + count + 2), *_DOING))
        return (path if forward else path[::-1])[self.smallest :]

    def _steps(self, forward: bool) -> Iterator[tuple[int, Found]]:
        """The model's terms are kept first in the factors, so that a move takes few rotations."""
        search, order = self, np.arange(len(self.widths))
        size = 0 if forward else len(order)
        yield 1, Found(tuple(range(size)), search._scores(size, np.array([-1]))[0])
        for _ in self.widths:
            if forward:
                moves = size + np.flatnonzero(~search.needs[size:, size:].any(axis=1))
            else:
                moves = np.flatnonzero(~search.needs.any(axis=0))[::-1].copy()  # in a tie, the later term goes
            scores = search._scores(size, moves)
            move, others = moves[np.argmin(scores)], list(range(len(order)))
            others.remove(move)
            arranged = np.array([*others[:size], move, *others[size:]] if forward else others, dtype=np.int64)
            search, order, size = search._arranged(arranged), order[arranged], size + (1 if forward else -1)
            yield len(moves), Found(tuple(sorted(order[:size].tolist())), scores.min())

    def best_subset(self) -> Found:
        """Return the best model of any size. One score to beat makes this far quicker than `best_subsets`."""
        found = self._improved([simplest_best(self.stepwise(forward=False))], True, None)
        assert found
        return found[0]

    def best_subsets(self, rounds: int | None = None) -> list[Found] | None:
        """Return the best model of each size from the smallest up, unless that takes more `rounds` of `_STEPS`."""
        found = self._improved([Found((), 0.0)] * self.smallest + self.stepwise(forward=False), False, rounds)
        return found and found[self.smallest :]

    def _improved(self, known: Sequence[Found], overall: bool, rounds: int | None) -> list[Found] | None:
        best = np.array([each.score for each in known])
        subsets = np.array([sum(1 << t for t in each.terms) for each in known], dtype=np.int64)
        *_, depth = with_progress(islice(self._branches(overall, best, subsets), rounds), lambda done: None, *_DOING)
        chosen = (tuple(t for t in range(len(self.widths)) if subset >> t & 1) for subset in subsets.tolist())
        return list(map(Found, chosen, best.tolist())) if depth < 0 else None

    def _branches(self, overall: bool, best: Vector, subsets: Indices) -> Iterator[tuple[int, int]]:
        """Improve on the given scores and subsets in place. Yield the nodes visited and the depth, now and then."""
        count, starts, (work, room) = len(self.widths), self._starts, self._room()
        factors, nodes = np.zeros((count + 1, *work.shape)), np.zeros((count + 1, 5), dtype=np.int64)
        terms, ranks = np.zeros((count + 1, 3, count + 1), dtype=np.int64), room[1]
        kernels.rearrange(self.whole, np.arange(work.shape[1]), factors[:1], ranks)
        nodes[0, [FREE, NEXT]], terms[0] = count, (np.arange(count + 1), starts, ranks[starts])
        least = np.maximum(0, np.append(0, np.cumsum(np.sort(self.widths))) - (starts[-1] - ranks[starts[-1]]))
        needs, depth = self.needs @ (1 << np.arange(count)), 0
        budget = 1 + _STEPS // (work.size * max(1, len(self.held) * count))
        losses = np.zeros((count + 1, 2, count + 1))
        rules = self.training, self.held, starts, needs, least, self.growth, self.floor, overall
        while depth >= 0:
            depth = branch(factors, nodes, terms, losses, depth, budget, *rules, work, room, best, subsets)
            yield budget, depth

    @property
    def _starts(self) -> Indices:
        return np.append(0, np.cumsum(self.widths))

    def _room(self) -> tuple[Matrix, Indices]:
        return np.zeros(self.whole.shape[1:]), np.zeros((2, self.whole.shape[2]), dtype=np.int64)

    def _scores(self, size: int, moves: Indices) -> Vector:
        scores = np.empty(len(moves))
        kernels.score_moves(
            self.training, self.held, self._starts, size, moves, self.growth, self.floor, *self._room(), scores
        )
        return scores

    def _arranged(self, order: Indices) -> "Search":
        """Return the search among some of the terms, in this order."""
        starts = self._starts.tolist()
        picks = np.array([*(j for t in order.tolist() for j in range(starts[t], starts[t + 1])), starts[-1]])

        def arranged(factors: Matrix) -> Matrix:
            target = np.zeros((*factors.shape[:2], len(picks)))
            kernels.rearrange(factors, picks, target, np.zeros(len(picks), dtype=np.int64))
            return target.take([*range(len(picks)), -1], axis=1)

        whole = arranged(self.whole)
        training = arranged(self.training) if len(self.held) else whole
        needs, held = self.needs[np.ix_(order, order)], self.held.take(picks, axis=2)
        return Search(self.widths[order], needs, whole, self.growth, self.floor, training, held)


def _triangle(factorised: Cholesky) -> Matrix:
    return np.asarray(factorised.factor.high * factorised.kept[:, None])


def _factor(system: System, columns: Indices, fixed: int) -> Matrix:
    """Return the factor of the columns after the `fixed` ones, net of those. It is rounded only once it is found."""
    factorised = factorise(system, columns, len(columns) - 1)
    triangle = _triangle(factorised)[fixed:, fixed:]
    triangle[-1, -1] = np.sqrt(max(0.0, factorised.factor.high[-1, -1]))
    tolerances = np.zeros(len(triangle))
    if not factorised.kept[fixed:-1].all():
        tolerances = _COLLINEAR * np.linalg.norm(triangle, axis=0) + system.noise[columns[fixed:]]
    return np.vstack([triangle, tolerances])
