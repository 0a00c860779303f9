"""The formula language: its syntax, its functions and its interpreter."""
