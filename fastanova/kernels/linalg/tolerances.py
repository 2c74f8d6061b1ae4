"""The thresholds that say what is only rounding, and when a fast route must give way.

docs/numerics.md explains the rule behind the first group.
"""

import numpy as np

EPSILON = float(np.finfo(np.float64).eps)

# A residual norm counts as zero up to these multiples of ``triangular.rounding_level``: for a
# column on the columns before it, and for a response on the design.
ALIASED_BELOW = 1000.0
EXACT_BELOW = 32.0
# A row has leverage 1 if one minus its leverage, found in double-double, is below this.
UNIT_LEVERAGE_SLACK = 1e-14

# A float64 route may lose this factor of accuracy, which leaves about 13 digits.
LOSS_LIMIT = 512.0
MEAT_LOSS_LIMIT = 4.0 * LOSS_LIMIT  # in a robust variance, whose root is what is reported
# A float64 factor loses digits of the residuals if a column's mean is more spreads from zero.
OFFSET_LIMIT = 2000.0
# A residual this far below the response's offset may be rounding, so the precise route decides.
NEAR_ROUNDING = 2e-11

# For float64 work in an orthonormal basis, where columns and residuals have unit length.
ROUNDING_SHARE = 1e-13  # what subtracting one sum of squares from another can leave of it
ROUNDING_OF_RESIDUALS = 1e-12  # the same for functions of residuals, such as their squares
LOST_PIVOT = 1e-11  # a squared Cholesky pivot below this is a direction that no row has
INESTIMABLE_ABOVE = 1e-9  # a coefficient's part along such a direction
# The square that orthogonalising leaves of a column in the others' span. No squares are
# subtracted there, so these are far smaller.
ALIASED_SQUARE = 1e-26
IN_SPAN_SQUARE = 1e-20  # for a column that was itself computed, such as a power of fitted values
