"""From a stack to the category that its time counts for."""
