"""What each command does once its flags are read: it measures, and saves its document."""
