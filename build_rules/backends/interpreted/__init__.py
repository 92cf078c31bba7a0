"""What the backends share whose models stay files, which a library interprets on the board."""
