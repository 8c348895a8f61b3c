"""What every tier needs: errors, paths, progress, the config and storage."""
