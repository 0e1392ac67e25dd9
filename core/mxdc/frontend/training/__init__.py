"""What optimizers, initializers and recurrent layers share."""
