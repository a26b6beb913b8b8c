"""How far a model's answers can be trusted: scores that are probabilities, and inputs unlike the training data."""
