"""Shape rules and kernels that several families share. No operator is registered here."""
