"""One reader for each format. A reader cuts a file into chunks and knows no space."""
