"""The rules that make one function of others: c·f, f + g, f □ g, and f of a linear map."""
