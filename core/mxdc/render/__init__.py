"""Text, pictures and pages."""
