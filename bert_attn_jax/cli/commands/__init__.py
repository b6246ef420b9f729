"""One module a command. Each imports its pipeline late, so that --help is instant."""
