"""Pictures: one scene, drawn as DOT or as a page."""
