"""Settings as users give them: files, layers, spellings and their mistakes."""
