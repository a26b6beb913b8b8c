"""A job on the engine: run folders, stored models, and the training, scoring and predicting of them."""
