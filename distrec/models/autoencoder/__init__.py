"""What autoencoders share: their wide layers, losses, settings, recipe and scorer."""
