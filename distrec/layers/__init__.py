"""The wide layer, the small ones beside it, and the optimiser that steps them all."""
