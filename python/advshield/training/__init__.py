"""Training of the classifiers and perturbation networks, on generated signals or a data set."""
