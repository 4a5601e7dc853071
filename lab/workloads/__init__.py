"""What crosses a tunnel while it is measured."""
