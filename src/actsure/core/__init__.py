"""The types that every other part shares. They know nothing of files, plots or torch."""
