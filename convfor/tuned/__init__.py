"""A fitted model, the procedures that tune and update one, and its forecasts."""
