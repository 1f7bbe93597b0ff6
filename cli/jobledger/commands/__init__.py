"""One file for each command. They import what they need when they run, so that the others start fast and small."""
