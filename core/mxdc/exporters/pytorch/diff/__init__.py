"""Holds a torch module that a person wrote or edited against the MXNet model."""
