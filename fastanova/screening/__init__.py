"""Scans of many predictors, choices among many models, and feature scores."""
