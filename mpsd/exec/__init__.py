"""Starting a command on the host as a client of one of the node's shares."""
