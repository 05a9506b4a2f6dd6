"""Pure readers and writers of the text that people type and other programs print."""
