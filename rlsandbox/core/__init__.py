"""What every folder needs: errors, random streams, plain values and fingerprints of code."""
