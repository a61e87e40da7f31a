"""What stage 3 must infer where nothing was measured."""
