"""What an expert would write in NumPy: the fit, the type I table and every p-value."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc, fdtrc, stdtrit


def with_ones(X):
    return np.concatenate([np.ones((*X.shape[:-1], 1)), X], axis=-1)


def dots(A, B):
    return np.einsum("ij,ij->j", A, B)


def p_values(effects, rss, df):
    return fdtrc(1, df, effects[1:] ** 2 * (df / rss))


def shared(X, Y):
    Q = np.linalg.qr(with_ones(X))[0]
    effects = Q.T @ Y
    rss = dots(Y, Y) - dots(effects, effects)
    return p_values(effects, rss, len(Y) - len(effects))


def weighted(X, Y, roots):
    Q, Y = np.linalg.qr(with_ones(X) * roots)[0], Y * roots
    effects = Q.T @ Y
    return p_values(effects, dots(Y, Y) - dots(effects, effects), len(Y) - len(effects))


def whitened(gram, moments):
    """Batched Cholesky, then a forward solve that is vectorised over the batch."""
    lower = np.linalg.cholesky(gram)
    effects = np.empty(moments.shape)
    for a in range(len(moments)):
        known = np.einsum("jk,kj->j", lower[:, a, :a], effects[:a])
        effects[a] = (moments[a] - known) / lower[:, a, a]
    return effects


def weighted_grams(X, weights):
    outer = (X[:, :, None] * X[:, None, :]).reshape(len(X), -1)
    return (weights.T @ outer).reshape(-1, X.shape[1], X.shape[1])


def masked(X, Y, weights=None):
    X = with_ones(X)
    if weights is None:
        seen = ~np.isnan(Y)
        weights, n = seen.astype(float), seen.sum(axis=0)
        Y = weighted = np.where(seen, Y, 0.0)
    else:
        weighted, n = weights * Y, len(Y)
    effects = whitened(weighted_grams(X, weights), X.T @ weighted)
    rss = dots(weighted, Y) - dots(effects, effects)
    return p_values(effects, rss, n - X.shape[1])


def stacked(X, y):
    """``X`` has its column of ones already."""
    transposed = X.transpose(0, 2, 1)
    effects = whitened(transposed @ X, (transposed @ y[:, :, None])[:, :, 0].T)
    rss = np.einsum("ji,ji->j", y, y) - dots(effects, effects)
    return p_values(effects, rss, X.shape[1] - X.shape[2])


def hc3_wald(X, Y, terms):
    """Type II tests of terms of any width, from each response's whole covariance."""
    Q, R = np.linalg.qr(with_ones(X))
    solver, effects = np.linalg.solve(R, Q.T), Q.T @ Y
    squares = Q @ effects
    np.square(np.subtract(Y, squares, out=squares), out=squares)
    covariances = weighted_grams((solver / (1 - (Q * Q).sum(axis=1))).T, squares)
    coef, p = np.linalg.inv(R) @ effects, []
    for term in terms:
        block = covariances[:, term, term]
        z = (
            whitened(block, coef[term])
            if block.shape[1] > 1
            else coef[term] / block[:, 0, 0] ** 0.5
        )
        p.append(fdtrc(len(z), len(Y) - len(R), (z * z).mean(axis=0)))
    return np.array(p)


def hc3(X, Y):
    """Type II tests of single columns, which need only the covariance's diagonal."""
    Q, R = np.linalg.qr(with_ones(X))
    solver, effects = np.linalg.solve(R, Q.T)[1:], Q.T @ Y
    squares = Q @ effects
    np.square(np.subtract(Y, squares, out=squares), out=squares)
    variances = (solver / (1 - (Q * Q).sum(axis=1))) ** 2 @ squares
    return fdtrc(1, len(Y) - len(R), (np.linalg.inv(R)[1:] @ effects) ** 2 / variances)


def candidate_models(X, Y, subsets, press):
    """A QR for each model, and the criteria from its residual sums."""
    n, Y = len(Y), Y - Y.mean(axis=0)
    total, criteria = dots(Y, Y), []
    for columns in subsets:
        Q = np.linalg.qr(with_ones(X[:, columns]))[0]
        effects = Q.T @ Y
        rss = total - dots(effects, effects)
        criteria.append([n * np.log(rss / n) + np.log(n) * Q.shape[1]])
        if press:
            residuals = Q @ effects
            residuals -= Y
            residuals *= residuals
            criteria[-1].append((1 - np.einsum("ij,ij->i", Q, Q)) ** -2 @ residuals)
    return np.argmin(criteria, axis=0)


def pairs_bootstrap(X, y, resamples):
    """Row counts by bincount, one product with the rows' outer products, and a batched solve."""
    Z, (n, p), rng = (
        np.column_stack([with_ones(X), y]),
        with_ones(X).shape,
        np.random.default_rng(0),
    )
    upper = np.triu_indices(p + 1)
    outer, draws = Z[:, upper[0]] * Z[:, upper[1]], []
    for start in range(0, resamples, 250):
        count = min(250, resamples - start)
        rows = rng.integers(0, n, (count, n)) + n * np.arange(count)[:, None]
        gram = np.empty((count, p + 1, p + 1))
        products = np.bincount(rows.ravel(), minlength=count * n).reshape(count, n) @ outer
        gram[:, upper[0], upper[1]] = gram[:, upper[1], upper[0]] = products
        draws.append(np.linalg.solve(gram[:, :p, :p], gram[:, :p, p:])[..., 0])
    return np.quantile(np.concatenate(draws), [0.025, 0.975], axis=0)


def error_bootstrap(X, Y, resamples, wild):
    """Apply the resamples to the design, then one product for each block of responses."""
    (Q, R), n, rng = np.linalg.qr(with_ones(X)), len(Y), np.random.default_rng(0)
    p, effects, inverse = Q.shape[1], Q.T @ Y, np.linalg.inv(R)
    errors = (Y - Q @ effects) / np.sqrt(1 - (Q * Q).sum(axis=1))[:, None]
    if wild:
        maps = (inverse @ Q.T)[:, None] * rng.choice([-1.0, 1.0], (resamples, n))
    else:
        errors -= errors.mean(axis=0)
        rows = (rng.integers(0, n, (resamples, n)) + n * np.arange(resamples)[:, None]).ravel()
        maps = [np.bincount(rows, np.tile(q, resamples), rows.size) for q in (*Q.T, np.ones(n))]
        maps, counts = np.array(maps[:-1]), maps[-1].reshape(resamples, n)
    summaries = []
    for start in range(0, Y.shape[1], 100):
        block = errors[:, start : start + 100].T
        draws = (block @ maps.reshape(-1, n).T).reshape(len(block), p, resamples)
        if not wild:
            rss = (block * block) @ counts.T - np.einsum("jab,jab->jb", draws, draws)
            model = draws[:, 1:] + effects[1:, start : start + 100].T[..., None]
            r2 = 1 - rss / (rss + np.einsum("jab,jab->jb", model, model))
            draws = np.concatenate([inverse @ draws, rss[:, None] / (n - p), r2[:, None]], axis=1)
        ends = np.quantile(draws, [0.025, 0.975], axis=2)
        summaries.append([*ends, draws.mean(axis=2), draws.std(axis=2, ddof=1)])
    return np.concatenate(summaries, axis=1)


class Fitted:
    """One QR, and each thing that can follow it, with no checks."""

    def __init__(self, X, Y):
        self.X, self.Y = with_ones(X), Y
        self.Q, self.R = np.linalg.qr(self.X)
        self.effects, self.df = self.Q.T @ Y, len(Y) - len(self.R)
        self.total = dots(Y, Y)
        self.rss = self.total - np.einsum("ij,ij->j", self.effects, self.effects)

    def at(self, rows):
        """Some combinations of the coefficients, and their standard errors."""
        solver = rows @ np.linalg.inv(self.R)
        spread = np.sqrt(np.einsum("ij,ij->i", solver, solver))
        return solver @ self.effects, spread[:, None] * np.sqrt(self.rss / self.df)

    def coefficients(self):
        coef, se = self.at(np.eye(len(self.R)))
        return coef, se, fdtrc(1, self.df, (coef / se) ** 2)

    def hypothesis(self, L):
        basis = np.linalg.qr(np.linalg.solve(self.R.T, L.T))[0]
        tested = basis.T @ self.effects
        ratio = dots(tested, tested) / self.rss
        return fdtrc(len(L), self.df, ratio * (self.df / len(L)))

    def predict(self, new):
        means, se = self.at(with_ones(new))
        se *= stdtrit(self.df, 0.975)
        return means, means - se, means + se

    def fitted(self):
        return self.Q @ self.effects

    def residuals(self):
        fitted = self.fitted()
        return np.subtract(self.Y, fitted, out=fitted)

    def influence(self):
        leverage, standardized = np.einsum("ij,ij->i", self.Q, self.Q)[:, None], self.residuals()
        standardized *= (1 - leverage) ** -0.5
        standardized *= np.sqrt(self.df / self.rss)
        squares = standardized * standardized
        studentized = standardized * np.sqrt((self.df - 1) / (self.df - squares))
        return (
            leverage,
            standardized,
            studentized,
            squares * (leverage / (1 - leverage) / len(self.R)),
        )

    def diagnostics(self):
        Q, n, fitted = self.Q, len(self.Y), self.fitted()
        errors, gain, powers = self.Y - fitted, 0, []
        fitted -= fitted.mean(axis=0)
        for power in (fitted * fitted, fitted * fitted * fitted):
            power -= Q @ (Q.T @ power)
            for earlier in powers:
                power -= earlier * dots(earlier, power)
            powers.append(power / np.sqrt(dots(power, power)))
            gain = gain + dots(powers[-1], errors) ** 2
        squares, steps, variance = errors * errors, np.diff(errors, axis=0), self.rss / n
        third, fourth, explained = (
            dots(squares, errors),
            dots(squares, squares),
            Q[:, 1:].T @ squares,
        )
        spread = n * dots(explained, explained) / (fourth - n * variance**2)
        normality = (
            third**2 / (6 * n * variance**3) + n / 24 * (fourth / (n * variance**2) - 3) ** 2
        )
        return (
            fdtrc(2, self.df - 2, gain / (self.rss - gain) * (self.df - 2) / 2),
            chdtrc(len(explained), spread),
            np.exp(-normality / 2),
            dots(steps, steps) / self.rss,
        )

    def lack_of_fit(self, groups):
        pure, levels = self.total - between(self.Y, groups), groups.max() + 1
        df, df_pure = levels - len(self.R), len(self.Y) - levels
        return fdtrc(df, df_pure, (self.rss - pure) / pure * (df_pure / df))


def between(Y, groups):
    """The sum of squares of the groups' means, about zero."""
    members = csr_array((np.ones(len(Y)), (groups, np.arange(len(Y)))))
    sums = members @ Y
    return dots(sums, sums / np.bincount(groups)[:, None])


def oneway(Y, groups):
    means, n, levels = between(Y, groups), len(Y), groups.max() + 1
    ratio = (means - Y.sum(axis=0) ** 2 / n) / (dots(Y, Y) - means)
    return fdtrc(levels - 1, n - levels, ratio * (n - levels) / (levels - 1))


def nested(X, Y):
    small, large = Fitted(X[:, :1], Y), Fitted(X, Y)
    df = small.df - large.df
    return fdtrc(df, large.df, (small.rss / large.rss - 1) * (large.df / df))


def scan(X, Y, Z, threshold):
    """MatrixEQTL's method: adjust, normalise, multiply, and take p only past the threshold."""
    Q, df = np.linalg.qr(with_ones(Z))[0], len(Y) - Z.shape[1] - 2
    X, Y = (A - Q @ (Q.T @ A) for A in (X, Y))
    X /= np.sqrt(dots(X, X))
    Y /= np.sqrt(dots(Y, Y))
    least, found = (1 + df / stdtrit(df, threshold / 2) ** 2) ** -0.5, []
    for start in range(0, X.shape[1], size := max(100, 1_000_000 // Y.shape[1])):
        r = (X[:, start : start + size].T @ Y).ravel()
        found.append(r[np.abs(r) >= least] ** 2)
    squares = np.concatenate(found)
    return np.sort(fdtrc(1, df, df * squares / (1 - squares)))


def permutation(X, Y, resamples):
    """Freedman and Lane's test of the last column, with single-step maxima."""
    Q, rng = np.linalg.qr(with_ones(X))[0], np.random.default_rng(0)
    errors = Y - Q[:, :-1] @ (Q[:, :-1].T @ Y)
    errors /= np.sqrt(dots(errors, errors))
    observed, counts, maxima = (Q[:, -1] @ errors) ** 2, 0, []
    for start in range(0, resamples, size := max(1, 500_000 // (Q.shape[1] * max(Y.shape)))):
        rows = rng.permuted(np.tile(np.arange(len(Y)), (min(size, resamples - start), 1)), axis=1)
        squares = np.square(Q.T[1:, rows].reshape(-1, len(Y)) @ errors)
        squares = squares.reshape(-1, len(rows), Y.shape[1])
        shares = squares[-1] / (1 - squares[:-1].sum(axis=0))
        counts = counts + (shares >= observed).sum(axis=0)
        maxima.append(shares.max(axis=1))
    beaten = resamples - np.searchsorted(np.sort(np.concatenate(maxima)), observed)
    return (1 + counts) / (1 + resamples), (1 + beaten) / (1 + resamples)
