"""The classes that a plugin subclasses or implements, and their options."""
