"""From failures to findings: grouping, shrinking, diagnosis and reproducers."""
