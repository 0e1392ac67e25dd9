"""Running a model over images, tables and records, batch by batch."""
