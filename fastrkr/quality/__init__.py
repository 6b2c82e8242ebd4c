"""Quality checks of enrolled and probe images."""
