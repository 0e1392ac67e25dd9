"""Shape, dtype and storage-type inference."""
