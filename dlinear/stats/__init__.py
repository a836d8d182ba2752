"""Mathematics on one block of rows, and the summaries that merge across blocks."""
