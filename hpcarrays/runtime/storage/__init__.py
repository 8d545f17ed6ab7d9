"""What resident runs keep on disk: checkpoints and snapshots."""
