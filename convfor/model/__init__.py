"""A fitted model, and the procedure that tunes one."""
