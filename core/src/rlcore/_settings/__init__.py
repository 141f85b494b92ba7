"""The typed settings that every algorithm has."""
