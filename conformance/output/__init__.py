"""Shows a report: in a terminal, and as JUnit, Markdown or HTML."""
