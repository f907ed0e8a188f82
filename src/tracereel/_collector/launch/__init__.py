"""Starting a collector for a program, and running it until the program ends."""
