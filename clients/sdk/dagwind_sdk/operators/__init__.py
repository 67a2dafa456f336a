"""The classes that tasks are made of."""
