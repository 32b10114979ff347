"""Every constant that decides a flag, a band or the warning.

docs/noise.md explains the model, and ``benchmarks/faults.py`` measures it.
Limits that only bound the cost stand beside the code that they bound.
"""

# The scale of a residual.
POOLED = 150  # the fewest residuals behind one estimate of it
SHRINKAGE = 1.5  # differences in it must pass so many times their sampling variance
FLOOR = 0.05  # the least σ, as a share of the usual σ
NEGLIGIBLE = 0.01  # of the spread of Y: no flag rests on a smaller σ
LEAST_DOUBT = 0.1  # the share of σ² that grows with the novelty of the input, at least

# The law of good residuals, and that of faults.
HEAVIEST = 2.0  # the fewest degrees of freedom of a good tail
SMALL = 0.5  # in σ: smaller residuals say nothing of either law
WIDER = 4.0  # faults scatter at least so many times as widely as good residuals
SURPRISE = 0.1  # the number of faults expected in a table that shows no sign of any
UNITS = 5.0  # the least factor that is taken for a wrong unit
DEEP = 3  # bad curves are so many times as dense as the sizes between them and the good ones
JUMP = 0.5  # a bad stretch covers at least this share of its distance in one step

# Repeated values.
CLUSTERING = 3.0  # good repeats come in runs, so each is taken as so many times likelier

# The procedure.
DISTANT = 0.1  # of the rows: nearer ones cannot vouch for a suspect value
CLEARLY = 1.25  # the factor by which one fit must beat another
TOO_MUCH = 0.35  # the share of bad values beyond which the fit warns
APART = 5.0  # it also warns if the curves form two camps, so many times their spread apart,
CLOSER = 1.6  # or if a fit to the better half is so many times closer, and follows X more
LASTING = 4  # in time order, more rows than this in a row that are far off make a change

# Bands.
BALANCE = 0.8  # the quantile of the curves' peaks at which the two edges are matched
RECENT = 50  # in time order, a curve's weight in the calibration falls by e over so many rows
