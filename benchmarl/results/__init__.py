"""Result files and their statistics. Nothing here needs torch."""
