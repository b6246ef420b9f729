"""What each result file holds, for its writer and its readers alike."""
