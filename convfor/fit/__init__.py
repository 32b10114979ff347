"""One way from data to a model: `fit` carries out a `Recipe` on a `TrainingSet`."""
