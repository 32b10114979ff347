"""The rules that make one function of others, one to a file."""
