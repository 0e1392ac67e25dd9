"""Reading and writing files: symbol JSON, weights, input values and archives."""
