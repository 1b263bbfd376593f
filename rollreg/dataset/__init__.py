"""Datasets: which rows make up the episodes and samples, and how they are read in batches."""
