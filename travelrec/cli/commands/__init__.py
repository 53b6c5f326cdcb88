"""The commands, grouped by task. Importing a module registers its commands on the application."""
