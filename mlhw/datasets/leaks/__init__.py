"""Find what would flatter a score: copies of samples, identifiers, and columns that give the target away."""
