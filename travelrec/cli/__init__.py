"""The command-line interface. Results go to standard output; progress, reports and errors go to standard error."""
