"""Finds the condition under which a kernel fails, which reports print as "Only when ..."."""
