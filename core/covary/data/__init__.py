"""The door: users' tables and arrays become checked, row-aligned views."""
