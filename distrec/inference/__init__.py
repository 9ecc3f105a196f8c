"""Using a trained model: the run folder, the recommender, metrics, blending and export."""
