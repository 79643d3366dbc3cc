"""The driver contract, and one module for each batch system."""
