"""How far some rows have moved from a reference, in each column and in the prediction."""
