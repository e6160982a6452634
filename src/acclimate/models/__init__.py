"""Models by name: their files, their preprocessing and their text heads."""
