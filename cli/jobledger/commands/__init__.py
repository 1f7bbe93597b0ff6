"""One module for each command, which `main` imports only to run it. `options` has what several of them share."""
