"""From predictions to the result of a study: totals, audits and comparisons of groups."""
