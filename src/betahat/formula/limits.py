"""How large a formula may be. Each limit is far above real use, and is listed in docs/formulas.md."""

MAX_CHARACTERS = 500_000
MAX_NESTING = 60  # operators and calls inside one another; a run such as a + b + c counts once
MAX_DEPTH = 250  # operations applied in sequence within one factor, so that recursion over it is safe
MAX_TERMS = 10_000
MAX_SLOPES = 100  # absorbed, in all effects; each level has a matrix of its own, and the work grows with their cube
MAX_FACTORS = 50  # in one interaction
MAX_STEPS = 1_000_000  # terms handled while expanding one part of a formula
MAX_CONTRASTS = 16_384  # distinct interactions of categorical factors implied; each takes a column or more
MAX_STEPWISE = 10_000  # formulas that the steps of one stand for
MAX_STEPWISE_CHARACTERS = 10_000_000  # in those formulas together
MAX_LAG = 100_000  # periods
MAX_LAGS = 1_000  # in one range
MAX_LAGGED_PARTS = 3_000  # of an expression under l(), f() or d(), times its lags; each d() doubles them
MAX_RESPONSES = 100_000
MAX_DEGREE = 50
MAX_SPLINE_COLUMNS = 1_000
