"""Every constant that decides a flag, a band or the warning.

``benchmarks/faults.py`` changes each in turn, and docs/noise.md shows what then goes wrong.
Limits that only bound the cost stand beside the code that they bound.
"""

# The scale of a residual.
POOLED = 150  # the fewest residuals behind one estimate of it
FLOORS = (0.05, 0.25, 1.0)  # the least σ, as a share of the usual σ; the likeliest is taken
NEGLIGIBLE = 0.03  # of the spread of Y: no flag rests on a smaller σ
NOISIEST = 6.0  # times the usual size: a larger curve says nothing of its input's noise
LEAST_DOUBT = 0.1  # the share of σ² that grows with the novelty of the input, at least

# The law of good residuals, and that of faults.
HEAVIEST = 2.0  # the fewest degrees of freedom of a good tail
WIDER = 4.0  # faults scatter at least so many times as widely as good residuals
SURPRISE = 0.1  # the number of faults expected in a table that shows no sign of any
RESTART = 0.1  # the chance that a good residual owes nothing to the one before
MEMORY = 20.0  # in σ: no good residual carries more than this over to the next
SWELL = 0.5  # how far a large residual widens the step to the next

# Repeated values.
CLUSTERING = 3.0  # good repeats come in runs, so each is taken as so many times likelier

# The procedure.
DISTANT = 0.1  # of the rows: nearer ones cannot vouch for a suspect value
TOO_MUCH = 0.35  # the share of bad values beyond which the fit warns
CLOSER = 1.6  # it also warns if a fit to the better half is so many times closer,
STRONGER = 1.25  # and follows X so many times as strongly

# Bands.
BAND_FLOOR = 0.1  # the least unit of a band, as a share of the usual σ
SIDE_LEVEL = 0.8  # the quantile of each side's residuals that shapes that edge
RECENT = 100  # curves that calibrate the band when the rows are in time order
