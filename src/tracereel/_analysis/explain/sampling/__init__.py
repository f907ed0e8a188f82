"""What the rules learn from a recording's samples: lines, and what threads waited for."""
