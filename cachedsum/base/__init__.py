"""What every other folder uses: storage, errors, hashing, progress and matrix products."""
