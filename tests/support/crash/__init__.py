"""Kills jobs at seeded points of saving and pruning, and judges what they leave."""
