"""One module for each command. Its name is the command's, and its `command` is loaded only when used."""
