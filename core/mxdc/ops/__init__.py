"""The operators: their base in `base`, shared helpers in `common`, and a folder for each family."""
