"""From a file's points to a network's input, the same way in training and prediction."""
