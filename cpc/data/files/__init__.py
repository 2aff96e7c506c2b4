"""Users' files: finding them, reading their tables, and splitting them."""
