"""Losses."""

from ... import functions, losses
from ..entry import Entry

ENTRIES = [
    Entry("Ball", functions.Ball, "p radius"),
    Entry("Box", functions.Box, "lower upper"),
    Entry("Norm", functions.Norm, "p"),
    Entry("Pinball", functions.Pinball, "tau"),
    Entry("SquaredNorm", functions.SquaredNorm),
    Entry("Scaled", functions.Scaled, "factor function stretch"),
    Entry("Sum", functions.Sum, "terms", read=lambda terms: functions.Sum(*terms)),
    Entry("InfConv", functions.InfConv, "terms", read=lambda terms: functions.InfConv(*terms)),
    Entry("Huber", losses.Huber, "kappa p"),
    Entry("EpsilonInsensitive", losses.EpsilonInsensitive, "epsilon p"),
]
