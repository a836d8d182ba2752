"""Mathematics on coefficients. Solvers see an objective, never data."""
