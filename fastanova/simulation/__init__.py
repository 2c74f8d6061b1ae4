"""Simulation studies: scenarios, their replicates, and exact theory beside them."""
