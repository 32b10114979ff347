"""The rules that make one function of others: c·f, f + g, f □ g, f*, and f of a linear map."""
