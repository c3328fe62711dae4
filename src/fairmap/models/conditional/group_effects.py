"""How each group's distribution of a variable differs from the privileged group's.

The other parts of a conditional are fitted to all groups together. On top of their logits comes one penalised additive
model. For a row of group g, with features x of its parents:

    logits += intercepts[g] + outputs . slopes[g] . x

Each group's weights are those common to all groups, plus a difference that is 0 for the privileged group. Every row
counts, so differences are found that are too faint for held-out rows to confirm.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from fairmap.arrays import Floats, softmax
from fairmap.encoding.bases import normal_scores, shift_bases
from fairmap.encoding.discretiser import Discretiser
from fairmap.models.conditional.rows import CodedRows
from fairmap.models.conditional.shrinkage import Posterior
from fairmap.models.settings import SlopeSettings
from fairmap.transport.conditional import ContextTable

# About the most rows per group that are used to estimate its Fisher information, which they give to about 3%.
_INFORMATION_ROWS = 3000
# A group's difference from the privileged group is modelled only if its log Bayes factor exceeds this threshold. A
# small group can neither show nor rule out a difference, and scores near 0. A large group that does not differ scores
# about -1.
_LEAST_LOG_BAYES_FACTOR = -0.4
# Where the groups surely differ, this is added to the logits of the bins that lie beyond all of a group's values.
_BEYOND_RANGE = -4.0


@dataclass(frozen=True)
class _Likelihood:
    """The quadratic log-likelihood of one term's weights in each group."""

    # The gradient of each group's log-likelihood at zero weights, with shape (n_groups, n_blocks, n_weights).
    scores: Floats
    # Each group's Fisher information matrices, with shape (n_groups, n_blocks, n_weights, n_weights).
    informations: Floats
    # The basis matrices of the alternative priors on the weights, as `Posterior.of` describes them.
    shapes: Sequence[Floats]
    shares: Floats  # Each group's share of the rows.

    def difference(self, group: int) -> Posterior:
        """Return the posterior of a group's difference from the privileged group, with the common part profiled out."""
        scores, informations = self.scores[[0, group]], self.informations[[0, group]]
        share = informations[1] @ np.linalg.inv(informations.sum(axis=0) + 1e-3 * np.eye(scores.shape[2]))
        score = scores[1] - _times(share, scores.sum(axis=0))
        return Posterior.of(score, informations[1] - share @ informations[1], self.shapes)

    def along(self, positions: Floats) -> tuple[Posterior, Floats]:
        """The posterior of weights that are linear in the groups' `positions`, and the centred positions."""
        centred = positions - self.shares @ positions
        score, information = (
            np.tensordot(centred, self.scores, 1),
            np.tensordot(centred**2, self.informations, 1),
        )
        return Posterior.of(score, information, self.shapes), centred

    def weights(self, evidence: Sequence[Floats]) -> Floats:
        """Each group's posterior mean weights, in the shape of `scores`, given each protected group's evidence."""
        weights = np.zeros_like(self.scores)
        for group, group_evidence in enumerate(evidence, 1):
            # Where the rows clearly favour no difference, even a small one would move values for nothing.
            if logsumexp(group_evidence, b=1 / group_evidence.size) > _LEAST_LOG_BAYES_FACTOR:
                weights[group] = self.difference(group).mean(group_evidence)
        # The rest of the model was fitted to all groups together, so the group weights are centred on zero. A common
        # weight is added back only if the evidence supports one.
        weights -= np.tensordot(self.shares, weights, 1)
        unexplained = (self.scores - _times(self.informations, weights)).sum(axis=0)
        common = Posterior.of(unexplained, self.informations.sum(axis=0), self.shapes[-1:])
        return weights + common.mean() * (logsumexp(common.evidence, b=1 / common.evidence.size) > 0)


class Term(ABC):
    """One additive term of variable j's logits."""

    shapes: Sequence[Floats]
    most_steps: int

    def __init__(self, rows: CodedRows, j: int) -> None:
        self.codes, self.groups = rows.codes[:, j], rows.groups
        self.positions = rows.positions
        self.members = [np.flatnonzero(rows.groups == group) for group in range(rows.group_count)]

    @abstractmethod
    def logits(self, weights: Floats) -> Floats:
        """What the term adds to each row's logits."""

    @abstractmethod
    def derivatives(self, group: int, probabilities: Floats) -> tuple[Floats, Floats]:
        """The gradient of a group's log-likelihood and its Fisher information, given its rows' probabilities."""

    def fit(self, logits: Floats) -> tuple[Floats, Floats]:
        """Fit the term on top of `logits`, by Newton's method.

        Returns the weights, and for each protected group the largest log Bayes factor for a difference.
        """
        likelihood, smooth_evidence = self._likelihood(logits, 0), 0.0
        smooth = np.zeros_like(likelihood.scores)
        # Neighbouring bands of a continuous attribute differ too little to be told apart one by one, and shrinking each
        # by itself would leave their common trend in place. So that trend is fitted first, from all the bands together.
        for positions in self.positions:

            def linear(current: _Likelihood, positions: Floats = positions) -> Floats:
                posterior, centred = current.along(positions)
                return centred[:, None, None] * posterior.mean()

            smooth_evidence = max(smooth_evidence, likelihood.along(positions)[0].evidence.max())
            weights = self._newton(logits, likelihood, linear)
            smooth, logits = smooth + weights, logits + self.logits(weights)
            likelihood = self._likelihood(logits, 0)
        # Measure the evidence at zero difference between the groups. At the fitted optimum, a code that one group lacks
        # has no Fisher information, so its absence would not count as evidence.
        evidence = [likelihood.difference(group).evidence for group in range(1, len(self.members))]
        weights = self._newton(logits, likelihood, lambda current: current.weights(evidence))
        return smooth + weights, np.maximum([table.max() for table in evidence], smooth_evidence)

    def _newton(
        self, logits: Floats, likelihood: _Likelihood, best: Callable[[_Likelihood], Floats]
    ) -> Floats:
        """Return the weights by damped Newton steps. `best` gives the optimum under a quadratic approximation."""
        weights = np.zeros_like(likelihood.scores)
        for _ in range(self.most_steps):
            step = best(likelihood) - weights
            # Limit the Newton step, because the quadratic approximation holds only for changes of about one logit.
            length = np.quantile(np.abs(self.logits(step)[:: len(logits) // 500 + 1]).max(axis=1), 0.95)
            weights += step / max(length / 1.5, 1)
            if length < 0.2:
                break
            likelihood = self._likelihood(logits + self.logits(weights), weights)
        return weights

    def _likelihood(self, logits: Floats, weights: Floats | int) -> _Likelihood:
        """Return the quadratic approximation of the log-likelihood around `weights`, which `logits` already include."""
        probabilities = softmax(logits)
        by_group = [self.derivatives(group, probabilities[rows]) for group, rows in enumerate(self.members)]
        gradients, informations = (np.array(parts, float) for parts in zip(*by_group, strict=True))
        scores = gradients + _times(informations, weights + np.zeros_like(gradients))
        return _Likelihood(scores, informations, self.shapes, np.bincount(self.groups) / len(self.groups))


class Intercepts(Term):
    """One weight for each group and code. For a number, the prior prefers a shift or another smooth change."""

    # The limit on Newton steps. It is high because the logit of a code that one group lacks falls by only about 1 a
    # step.
    most_steps = 20

    def __init__(self, rows: CodedRows, j: int) -> None:
        super().__init__(rows, j)
        self.shapes = shift_bases(rows.variables[j].encoder)
        self.is_ordered = isinstance(rows.variables[j].encoder, Discretiser)

    def logits(self, weights: Floats) -> Floats:
        return weights[:, 0].astype(np.float32)[self.groups]

    def fit_each_group(self, logits: Floats) -> Floats:
        """Return further weights, which fit what `logits` miss in each group by itself.

        `fit` learns a group's difference from the privileged group, and only codes that both have say anything about
        that. So it leaves a group that lies far away poorly fitted, with much probability on codes that it never has.
        """
        weights = np.zeros((len(self.members), 1, logits.shape[1]))
        for group, members in enumerate(self.members if self.is_ordered else ()):
            if len(bins := self.codes[members][self.codes[members] < logits.shape[1] - 1]):
                weights[group, 0, : bins.min()] = weights[group, 0, bins.max() + 1 : -1] = _BEYOND_RANGE
        logits = logits + self.logits(weights)

        def best(current: _Likelihood) -> Floats:
            pairs = zip(current.scores, current.informations, strict=True)
            return np.array(
                [Posterior.of(score, information, self.shapes).mean() for score, information in pairs]
            )

        return weights + self._newton(logits, self._likelihood(logits, 0), best)

    def derivatives(self, group: int, probabilities: Floats) -> tuple[Floats, Floats]:
        counts = np.bincount(self.codes[self.members[group]], minlength=probabilities.shape[1])
        products = (probabilities.T @ probabilities).astype(float)
        return (counts - probabilities.sum(axis=0, dtype=float))[None], (
            np.diag(products.sum(axis=1)) - products
        )[None]


class Slopes(Term):
    """One block of weights on the parents' features for each *output*, which is a function of the variable's code."""

    most_steps = 6

    def __init__(
        self, rows: CodedRows, j: int, parents: Sequence[int], logits: Floats, settings: SlopeSettings
    ) -> None:
        super().__init__(rows, j)
        self.outputs = _outputs(rows, j, softmax(logits), settings.most_outputs)
        bases = {i: _main_features(rows, i, max(settings.most_features // len(parents), 1)) for i in parents}
        # The features are centred within each group, so that the slopes leave its intercepts alone.
        self.bases = {
            i: np.array(
                [basis - basis[rows.codes[members, i]].mean(axis=0) for members in self.members], np.float32
            )
            for i, basis in bases.items()
        }
        self.features = np.hstack([basis[self.groups, rows.codes[:, i]] for i, basis in self.bases.items()])
        # The effects of many slopes add up, so each slope gets a narrower prior than an intercept does.
        self.shapes = [np.eye(self.features.shape[1]) / 4]

    def logits(self, weights: Floats) -> Floats:
        logits = np.zeros((len(self.codes), len(self.outputs)), np.float32)
        for members, slopes in zip(self.members, weights.astype(np.float32), strict=True):
            logits[members] = self.features[members] @ slopes.T @ self.outputs.T
        return logits

    def derivatives(self, group: int, probabilities: Floats) -> tuple[Floats, Floats]:
        members, means = self.members[group], probabilities @ self.outputs
        features, step = self.features[members], len(members) // _INFORMATION_ROWS + 1
        errors = self.outputs[self.codes[members]] - means
        # Average the model's variance with the squared error. Otherwise a few confidently mispredicted rows would
        # produce a huge slope.
        variances = ((probabilities @ self.outputs**2 - means**2).clip(0) + errors**2) / 2
        information = step * (features[::step].T * variances[::step].T[:, None]) @ features[::step]
        # The sampled rows may miss a rare category, so the diagonal is made up from all the rows.
        diagonal = np.einsum("bww->bw", information)
        diagonal[:] = np.maximum(diagonal, variances.T @ features**2)
        return errors.T @ features, information

    def tables(self, weights: Floats) -> list[ContextTable]:
        """The fitted slopes as a table for each parent, with the logits for each group and code of the parent."""
        by_group, tables, start = bool((weights != weights[0]).any()), [], 0
        for i, basis in self.bases.items() if weights.any() else ():
            logits = basis @ weights[:, :, start : start + basis.shape[2]].mT @ self.outputs.T
            # If all groups have the same slopes, use the privileged group's table for all, so that centring the
            # features by group creates no difference.
            logits = np.vstack(list(logits)) if by_group else logits[0]
            tables.append(ContextTable({i: np.arange(basis.shape[1])}, by_group, logits.astype(np.float32)))
            start += basis.shape[2]
        return tables


def _main_features(rows: CodedRows, i: int, most: int) -> Floats:
    """Shape (n_codes, n_features): a number's three smoothest features, or indicators of the commonest categories."""
    basis = rows.bases[i]
    if isinstance(rows.variables[i].encoder, Discretiser):
        return basis[:, : min(3, most)]
    spreads = np.bincount(rows.codes[:, i], minlength=len(basis)) @ basis**2
    # Doubled, the indicator of a common category varies as much as a number's normal score does.
    return 2 * basis[:, np.argsort(-spreads, kind="stable")[: 2 * most]]


def _outputs(rows: CodedRows, j: int, probabilities: Floats, most: int) -> Floats:
    """Return the functions of variable j's code on which slopes act, with shape (n_codes, n_outputs).

    For a numeric variable they capture its location, its spread and its most common single value. For a categorical
    variable they indicate the most common values. They are rotated so that their errors are uncorrelated, which lets
    each be fitted separately.
    """
    encoder, expected = rows.variables[j].encoder, probabilities.sum(axis=0)
    if isinstance(encoder, Discretiser):
        scores, commonest = normal_scores(encoder), (np.r_[encoder.spikes, True] * expected).argmax()
        outputs = np.column_stack([scores, scores**2 / 3, np.arange(encoder.size) == commonest])
    else:
        outputs = np.eye(encoder.size)[:, np.argsort(-expected, kind="stable")[:most]]
    means = probabilities @ outputs
    variances, axes = np.linalg.eigh((outputs.T * expected) @ outputs - means.T @ means)
    return (outputs @ axes[:, variances >= min(1.0, variances.max())]).astype(np.float32)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]
