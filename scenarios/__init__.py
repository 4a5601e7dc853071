"""This package says what to measure: scenarios, matrices, studies and the user's own configs."""
