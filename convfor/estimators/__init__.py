"""The estimators: users' tables and parameters in, labelled results out."""
